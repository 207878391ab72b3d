# shellcheck shell=sh
# Unpacks a layer of files from standard input, and installs it. Arguments: its name, its digest, gzip or zstd, what
# it restarts, and "stage" to only unpack it, "install" for one that was staged, or "both".
name=$1
lock "layer-$name"
layer=$STATE/layers/$name
# Usually on the disk where the files belong, so that moving them copies nothing.
work=/opt/garboard/incoming-$name

if [ "$5" != install ]; then
  remove_tree "$work"
  trap 'remove_tree "$work"' EXIT
  receive "$2" "$3 -dc" "$work" "the layer $name"
  find "$work/root" ! -type d -printf '/%P\n' | sort >"$work/list"
  if [ "$5" = stage ]; then
    find "$work/root" -type f -exec sync "$PER_FILE" {} +
    echo "$2" >"$work/digest"
    trap - EXIT
  fi
fi
[ "$5" != stage ] || exit 0
if [ "$5" = install ] && [ "$(cat "$work/digest" 2>/dev/null)" != "$2" ]; then
  [ "$(cat "$layer.digest" 2>/dev/null)" = "$2" ] || fail "the layer $name is no longer staged" "run apply again."
  exit 0
fi

for stamp in digest stat list; do keep "$layer.$stamp"; done
rm -f "$layer.digest"
dirty "$4"
case $name in files-*)
  # It shares the list of touched paths with the node's small files and with other such layers.
  exec 6>>/run/garboard-files.lock && flock 6
  [ ! -f "$layer.list" ] || grep -vxFf "$work/list" "$layer.list" | while read -r path; do release_path "$path" "$layer.list"; done
  while read -r path; do [ ! -d "$path" ] || fail "the image's file $path is a folder here" "move it away."; done <"$work/list"
  ;;
esac
[ ! -d "$UNDO" ] || while read -r path; do keep "$path" link; done <"$work/list"
# Links leave the staged layer whole until the end. garboard's own folder has nothing to remember, and many small files.
[ ! -d "$work/root/opt/garboard" ] || cp -al --remove-destination "$work/root/opt/garboard/." /opt/garboard/
while read -r path; do
  case $path in /opt/garboard/*) continue ;; esac
  make_folder "${path%/*}"
  remember "$path"
  # The move replaces a running binary in one step.
  replace "$path" link_or_copy "$work/root$path"
done <"$work/list"
relabel "$work/list"
! grep -q ^/etc/systemd/ "$work/list" || systemctl daemon-reload

xargs -rd '\n' sync "$PER_FILE" <"$work/list"
describe_files <"$work/list" >"$layer.stat"
cp "$work/list" "$layer.list"
echo "$2" >"$layer.digest"
remove_tree "$work"
