# shellcheck shell=sh
# Unpacks a layer of files from standard input, and installs it. Arguments: its name, its digest, gzip or zstd, the parts
# that it restarts, and "stage" to only unpack it, "install" for one that was staged, or "both".
name=$1
lock "layer-$name"
layer=$STATE/layers/$name
# Usually on the disk where the files belong, so that moving them copies nothing.
work=/opt/garboard/incoming-$name

if [ "$5" != install ]; then
  rm -rf "$work"
  mkdir -p "$work/root"
  trap 'rm -rf "$work"' EXIT
  mkfifo "$work/copy"
  sha256sum <"$work/copy" >"$work/sum" &
  tee "$work/copy" | "$3" -dc | tar -xmf - -C "$work/root" --no-same-owner || unpacked=no
  wait
  read -r sum _ <"$work/sum"
  if [ "${unpacked:-}" = no ] && [ "$(stat -f -c %a "$work")" -lt 256 ]; then
    fail "could not unpack the layer $name" "make room in /opt."
  fi
  [ "sha256:$sum" = "$2" ] || fail "the layer $name arrived damaged" "" 75
  [ "${unpacked:-}" != no ] || fail "could not unpack the layer $name"
  (cd "$work/root" && find . ! -type d) | cut -c 2- | sort >"$work/list"
  if [ "$5" = stage ]; then
    find "$work/root" -type f -exec sync {} +
    echo "$2" >"$work/digest"
  fi
  trap - EXIT
fi
[ "$5" != stage ] || exit 0
if [ "$5" = install ] && [ "$(cat "$work/digest" 2>/dev/null)" != "$2" ]; then
  [ "$(cat "$layer.digest" 2>/dev/null)" = "$2" ] || fail "the layer $name is no longer staged" "run apply again."
  exit 0
fi

for stamp in digest stat list; do keep "$layer.$stamp"; done
rm -f "$layer.digest"
dirty "$4"
[ ! -d "$UNDO" ] || while read -r path; do keep "$path" link; done <"$work/list"
# Links leave the staged layer whole until the end. garboard's own folder has nothing to remember, and many small files.
[ ! -d "$work/root/opt/garboard" ] || cp -al --remove-destination "$work/root/opt/garboard/." /opt/garboard/
while read -r path; do
  case $path in /opt/garboard/*) continue ;; esac
  make_folder "${path%/*}"
  remember "$path"
  # The move replaces a running program in one step.
  link_or_copy "$work/root$path" "${path%/*}/.garboard-draft.$$"
  # mv refuses two names of one file, as an interrupted attempt leaves them.
  mv -fT "${path%/*}/.garboard-draft.$$" "$path" || { cmp -s "$work/root$path" "$path" && rm "${path%/*}/.garboard-draft.$$"; }
done <"$work/list"
if command -v restorecon >/dev/null; then restorecon -f "$work/list" || true; fi

tr '\n' '\0' <"$work/list" | xargs -0r sync
describe_files <"$work/list" >"$layer.stat"
cp "$work/list" "$layer.list"
echo "$2" >"$layer.digest"
rm -rf "$work"
