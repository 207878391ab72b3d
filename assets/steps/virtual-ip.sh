# shellcheck shell=sh
# For scripts that stop what the API's virtual IP leads to.

has_other_control_planes() { [ -f "$CONFIG/control-planes" ] && [ "$(grep -c . "$CONFIG/control-planes")" -gt 1 ]; }

# If this host holds the virtual IP, it hands that to another control plane. keepalived would take a second to notice that
# the API server has gone. One that stops tells its peers, and one that starts leaves the address where it is.
hand_over_address() {
  [ -f "$CONFIG/keepalived.conf" ] && has_other_control_planes || return 0
  held=$(sed -n '/virtual_ipaddress/{n;s/^ *\([^ ]*\).*/\1/p;}' "$CONFIG/keepalived.conf")
  [ -n "$held" ] && [ -n "$(ip -o address show to "$held")" ] || return 0
  # Until its successor has told the neighbours, which takes up to 0.4 seconds, requests still come here and are answered.
  # The lifetime is for a script that is killed.
  ip address replace "$held" dev lo scope host valid_lft 3 preferred_lft 0 || return 0
  systemctl try-restart garboard-virtual-ip &
  sleep 0.6
  # A client that only listens, as in a watch, would not notice for half a minute that its connection leads nowhere.
  ss --kill --tcp src "[${held%/*}]" >/dev/null 2>&1 || true
  ip address delete "$held" dev lo || true
  wait $! || true
}
