# shellcheck shell=sh
# uses: units
# uses: virtual-ip
# Stops keepalived on a control plane that is about to leave, also for the next boot. If it stays after all, `apply` starts it again.
lock virtual-ip
rm -f "$WANTS/garboard-virtual-ip.service"
flush "$WANTS"
hand_over_address
stop_unit garboard-virtual-ip
