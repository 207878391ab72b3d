# shellcheck shell=sh
# uses: kubeadm
# uses: etcdctl
# uses: units
# uses: static-pods
# uses: virtual-ip
# uses: rollback
# Begins, commits or rolls back the update of a running node. In between, `keep` saves what any script replaces.
# Arguments: "begin", "commit" or "rollback", the node's address, the API port, and the services for rollback.sh.
lock kubeadm
ADDRESS=$2 API_PORT=$3 SERVICES=$4

case $1 in
  begin)
    # An interrupted update keeps its saved files: they are the last that were seen to work.
    dirty turn
    [ ! -d "$UNDO" ] || exit 0
    remove_tree "$UNDO.new" "$UNDO.old"
    install -d -m 700 "$UNDO.new"
    touch "$UNDO.new/paths" "$UNDO.new/parts"
    ls "$STATE/dirty" >"$UNDO.new/dirty"
    mv -T "$UNDO.new" "$UNDO"
    ;;
  commit) end_update ;;
  rollback)
    trap '' PIPE
    roll_back || fail "$failure"
    ;;
esac
