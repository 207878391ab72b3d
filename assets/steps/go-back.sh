# shellcheck shell=sh
# For scripts that may have to undo a node's turn. They also use components.

# Puts back all that `keep` has kept, and restarts what was restarted. On failure, sets `trouble`.
go_back() {
  [ -d "$UNDO" ] || return 0
  waiting "its earlier settings to take effect"
  parts=$(sort -u "$UNDO/parts")
  changed=
  for name in etcd kube-apiserver kube-controller-manager kube-scheduler; do
    [ -f "$UNDO/root$MANIFESTS/$name.yaml" ] || continue
    changed="$changed $name"
    note_starts $name
  done
  for part in $parts; do dirty "$part"; done
  sort -u "$UNDO/paths" | while read -r path; do
    if [ -e "$UNDO/root$path" ] || [ -L "$UNDO/root$path" ]; then
      cp -a --remove-destination -- "$UNDO/root$path" "${path%/*}/.garboard-draft.$$"
      mv -fT -- "${path%/*}/.garboard-draft.$$" "$path"
    else
      rm -f -- "$path"
    fi
  done
  sync -f /etc /usr/local/bin "$STATE"
  systemctl daemon-reload

  for part in system containerd proxy watcher virtual-ip snapshots; do
    echo "$parts" | grep -qx $part || continue
    unit=garboard-$part
    [ $part != containerd ] || unit=containerd
    if [ -f "/etc/systemd/system/$unit.service" ]; then verb=restart; else verb=stop; fi
    systemctl reset-failed $unit 2>/dev/null || true
    systemctl $verb $unit || [ $verb = stop ] || { trouble="$unit did not start"; return 1; }
  done
  sh "$SCRIPTS/backends.sh" reload
  if healthy kubelet; then for name in $changed; do await "$name" 0 || return 1; done; fi
  if echo "$parts" | grep -qx kubelet; then restart_kubelet || { trouble="the kubelet did not start"; return 1; }; fi
  for name in $changed; do await "$name" 0 || return 1; done

  for part in $parts; do grep -qx "$part" "$UNDO/dirty" || clean "$part"; done
  end_turn
}

end_turn() {
  [ ! -d "$UNDO" ] || mv -T "$UNDO" "$UNDO.old"
  rm -rf "$UNDO.old"
  clean turn
}
