# shellcheck shell=sh
# For scripts that move or delete a member's data. That is done file by file: any folder on the way may be a link or a
# mount that leads to another disk, and may hold somebody else's files.

has_etcd_data() {
  set -- "$1"/wal/*.wal
  [ -e "$1" ]
}

# Prints the files in a member's folder, by their paths in it.
# shellcheck disable=SC2086
etcd_files() (! cd "$1" 2>/dev/null || for name in $ETCD_FILES; do [ ! -e "$name" ] || printf '%s\n' "$name"; done)

drop_empty_folders() { rmdir "$1/snap" "$1/wal" "$1" 2>/dev/null || true; }

remove_etcd_data() {
  etcd_files "$1" | while IFS= read -r name; do remove_tree "$1/$name"; done
  drop_empty_folders "$1"
}

# move_etcd_data FROM TO
move_etcd_data() {
  etcd_files "$1" | while IFS= read -r name; do
    (umask 077 && mkdir -p "$2/${name%/*}")
    replace "$2/$name" link_or_copy "$1/$name"
    flush "$2/$name" "$2/${name%/*}"
    remove_tree "$1/$name"
  done
  drop_empty_folders "$1"
}
