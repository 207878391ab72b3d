# shellcheck shell=sh
# For scripts that may have to undo a node's turn. They also use components.

# Puts back all that `keep` has kept, and restarts what was restarted. On failure, sets `trouble`.
go_back() {
  [ -d "$UNDO" ] || return 0
  waiting "its earlier settings to take effect"
  parts=$(sort -u "$UNDO/parts")
  changed=$(for name in $COMPONENTS; do ! grep -qxF "$MANIFESTS/$name.yaml" "$UNDO/paths" || echo "$name"; done)
  earlier=$(for name in $changed; do [ ! -f "$UNDO/root$MANIFESTS/$name.yaml" ] || printf '%s ' "$name"; done)
  # shellcheck disable=SC2086
  stop_components $changed
  for part in $parts; do dirty "$part"; done
  sort -u "$UNDO/paths" | while read -r path; do
    for name in $changed; do [ "$path" != "$MANIFESTS/$name.yaml" ] || continue 2; done
    # A writer that was killed leaves its draft.
    remove_tree "${path%/*}"/.garboard-draft.*
    put_back "$path" "$UNDO/root$path" || exit
  done || { trouble="its earlier files could not be put back"; return 1; }
  sync -f /etc /usr/local/bin "$STATE"
  systemctl daemon-reload

  for part in system containerd proxy watcher virtual-ip snapshots registry; do
    echo "$parts" | grep -qx $part || continue
    unit=garboard-$part
    [ $part != containerd ] || unit=containerd
    if [ -f "/etc/systemd/system/$unit.service" ]; then
      restart_unit $unit || { trouble="$unit did not start"; return 1; }
    else
      systemctl stop $unit || true
    fi
  done
  sh "$SCRIPTS/backends.sh" reload
  if echo "$parts" | grep -qx kubelet; then restart_kubelet || { trouble="the kubelet did not start"; return 1; }; fi
  # shellcheck disable=SC2086
  start_components "$UNDO/root$MANIFESTS" $earlier || return 1

  for part in $parts; do grep -qx "$part" "$UNDO/dirty" || clean "$part"; done
  end_turn
}

end_turn() {
  [ ! -d "$UNDO" ] || mv -T "$UNDO" "$UNDO.old"
  remove_tree "$UNDO.old"
  clean turn
}
