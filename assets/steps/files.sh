# shellcheck shell=sh
# Installs a node's small files. Standard input is a tar of `list`, whose lines are "digest mode restarts path",
# and of the files that changed, each named by its digest.
lock files
work=$STATE/incoming
remove_tree "$work"
mkdir -p "$work"
trap 'remove_tree "$work"' EXIT
tar -xmf - -C "$work"
[ -f "$work/list" ] || fail "its files arrived cut short" "" 75
sha256sum "$work"/* | awk -v work="$work" '$2 != work "/list" && $2 != work "/" $1 { exit 1 }' ||
  fail "its files arrived damaged" "" 75
touch "$STATE/files"

while read -r digest mode restarts path; do
  [ -f "$work/$digest" ] || continue
  [ ! -d "$path" ] || fail "$path is a folder" "give the path of a file."
  if [ -f "$path" ] && cmp -s "$work/$digest" "$path"; then
    remember "$path"
    keep "$path"
    chmod "$mode" "$path"
    continue
  fi
  dirty "$restarts"
  case $path in /etc/systemd/*) dirty units ;; esac
  remember "$path"
  put "$work/$digest" "$path" "$mode"
done <"$work/list"

cut -d' ' -f4- "$work/list" >"$work/wanted"
# shellcheck disable=SC2094
while read -r _ _ restarts path; do
  grep -qxF -- "$path" "$work/wanted" && continue
  dirty "$restarts"
  case $path in /etc/systemd/*) dirty units ;; esac
  release_path "$path" "$STATE/files"
done <"$STATE/files"

relabel "$STATE/folders" "$work/wanted"
if [ -e "$STATE/dirty/units" ]; then
  systemctl daemon-reload
  clean units
fi
put "$work/list" "$STATE/files" 600
