# shellcheck shell=sh
# uses: kubeadm
# uses: etcdctl
# uses: components
# uses: go-back
# Brackets a change to a running node. Arguments: "begin", "end" or "undo", the node's address, the API port.
lock kubeadm
ADDRESS=$2 API_PORT=$3

case $1 in
  begin)
    # A turn that was interrupted keeps its way back, which leads to the last settings that were seen to work.
    dirty turn
    [ ! -d "$UNDO" ] || exit 0
    remove_tree "$UNDO.new" "$UNDO.old"
    install -d -m 700 "$UNDO.new"
    touch "$UNDO.new/paths" "$UNDO.new/parts"
    ls "$STATE/dirty" >"$UNDO.new/dirty"
    mv -T "$UNDO.new" "$UNDO"
    ;;
  end) end_turn ;;
  undo)
    trap '' PIPE
    go_back || fail "$trouble"
    ;;
esac
