# shellcheck shell=sh
# uses: components
# Starts or restarts one part of a node, and has it start at boot. One whose unit has left the bundle stops.
# Arguments: the part, its unit.
lock "$1"
dirty "$1"
if [ ! -f "/etc/systemd/system/$2.service" ]; then
  keep "$WANTS/$2.service"
  rm -f "$WANTS/$2.service"
  systemctl stop "$2" 2>/dev/null || true
  clean "$1"
  exit 0
fi
# The proxy reads its list of servers afresh when it starts.
[ "$1" != proxy ] || clean backends
if [ "$1" = virtual-ip ]; then
  # keepalived writes this to name its addresses.
  make_folder /etc/iproute2/rt_addrprotos.d
  remember /etc/iproute2/rt_addrprotos.d/keepalived.conf
fi
enable_unit "$2"
restart_unit "$2" || fail_unit "$2" "$2 did not start"
achieved "$1"
clean "$1"
