# shellcheck shell=sh
# For scripts that may have to roll a node's update back. They also use units and static-pods, and set SERVICES first: a
# COMPONENT=UNIT for each service that a node can have, in start order.

# Puts back all that `keep` has kept, and restarts what was restarted. On failure, sets `failure`.
roll_back() {
  [ -d "$UNDO" ] || return 0
  waiting "its earlier settings to take effect"
  restarted=$(sort -u "$UNDO/parts")
  changed=$(for name in $STATIC_PODS; do ! grep -qxF "$MANIFESTS/$name.yaml" "$UNDO/paths" || echo "$name"; done)
  earlier=$(for name in $changed; do [ ! -f "$UNDO/root$MANIFESTS/$name.yaml" ] || printf '%s ' "$name"; done)
  # shellcheck disable=SC2086
  stop_pods $changed
  stop_enforcing
  for target in $restarted; do dirty "$target"; done
  sort -u "$UNDO/paths" | while read -r path; do
    for name in $changed; do [ "$path" != "$MANIFESTS/$name.yaml" ] || continue 2; done
    # A writer that was killed leaves its draft.
    remove_tree "${path%/*}"/.garboard-draft.*
    put_back "$path" "$UNDO/root$path" || exit
  done || { failure="its earlier files could not be put back"; return 1; }
  sync -f /etc /usr/local/bin "$STATE"
  systemctl daemon-reload

  for service in $SERVICES; do
    unit=${service#*=}
    # The kubelet comes last, once the proxy has its earlier list of servers.
    if [ "$unit" = kubelet ] || ! was_restarted "${service%=*}"; then continue; fi
    if [ -f "/etc/systemd/system/$unit.service" ]; then
      restart_unit "$unit" || { failure="$unit did not start"; return 1; }
    else
      stop_unit "$unit"
    fi
  done
  sh "$SCRIPTS/backends.sh" reload
  if was_restarted kubelet; then restart_kubelet || { failure="the kubelet did not start"; return 1; }; fi
  # shellcheck disable=SC2086
  start_pods "$UNDO/root$MANIFESTS" $earlier || return 1

  # What was due before the update began is still due.
  for target in $restarted; do grep -qx "$target" "$UNDO/dirty" || clean "$target"; done
  end_update
}

# A release that does not enforce NetworkPolicy would leave these rules to go stale.
stop_enforcing() {
  plugin=/opt/cni/bin/garboard-policy
  grep -qxF $plugin "$UNDO/paths" && [ ! -e "$UNDO/root$plugin" ] && was_restarted watcher || return 0
  stop_unit garboard-watcher
  for family in inet bridge; do /opt/garboard/bin/nft delete table $family garboard-policy 2>/dev/null || true; done
}

was_restarted() { grep -qx "$1" "$UNDO/parts"; }

end_update() {
  [ ! -d "$UNDO" ] || mv -T "$UNDO" "$UNDO.old"
  remove_tree "$UNDO.old"
  clean turn
}
