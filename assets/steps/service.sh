# shellcheck shell=sh
# uses: units
# uses: virtual-ip
# Starts or restarts a component's service, and enables it. If the node no longer has its unit, stops it.
# Arguments: the component, its unit, and the files that its program writes by itself.
component=$1 unit=$2
shift 2
lock "$component"
dirty "$component"
if [ ! -f "/etc/systemd/system/$unit.service" ]; then
  keep "$WANTS/$unit.service"
  rm -f "$WANTS/$unit.service"
  stop_unit "$unit"
  clean "$component"
  exit 0
fi
# The proxy reads its list of servers afresh when it starts.
[ "$component" != proxy ] || clean backends
for written; do
  make_folder "${written%/*}"
  remember "$written"
done
enable_unit "$unit"
# keepalived asks the proxy whether the API server is ready.
case $component in proxy | virtual-ip) hand_over_address ;; esac
restart_unit "$unit" || fail_unit "$unit" "$unit did not start"
achieved "$component"
clean "$component"
