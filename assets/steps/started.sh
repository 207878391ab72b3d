# shellcheck shell=sh
# Prints when the kubelet last started, in seconds on this host's clock.
export TZ=UTC
# The date of uutils takes neither the weekday nor the zone.
date -d "$(systemctl show --property ExecMainStartTimestamp --value kubelet | cut -d' ' -f2,3)" +%s
