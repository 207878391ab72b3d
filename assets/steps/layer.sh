# shellcheck shell=sh
# Unpacks a layer of files from standard input. Arguments: its name, its digest, the parts that it restarts.
name=$1
lock "layer-$name"
layer=$STATE/layers/$name
work=$STATE/layer-$name
rm -rf "$work"
mkdir -p "$work/root"
trap 'rm -rf "$work"' EXIT

cat >"$work/archive" || fail "could not store the layer $name" "make room in /var/lib."
sum=$(sha256sum <"$work/archive")
[ "sha256:${sum%% *}" = "$2" ] || fail "the layer $name arrived damaged" "" 75
tar -xzmf "$work/archive" -C "$work/root" --no-same-owner || fail "could not unpack the layer $name"
(cd "$work/root" && find . ! -type d) | cut -c 2- | sort >"$work/list"

rm -f "$layer.digest"
dirty "$3"
while read -r path; do
  make_folder "${path%/*}"
  remember "$path"
  # The first move may cross disks; the second replaces a running program in one step.
  mv -fT "$work/root$path" "${path%/*}/.garboard-draft.$$"
  mv -fT "${path%/*}/.garboard-draft.$$" "$path"
done <"$work/list"
if command -v restorecon >/dev/null; then restorecon -f "$work/list" || true; fi

tr '\n' '\0' <"$work/list" | xargs -0r sync
describe_files <"$work/list" >"$layer.stat"
mv "$work/list" "$layer.list"
echo "$2" >"$layer.digest"
