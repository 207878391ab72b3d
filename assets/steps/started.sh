# shellcheck shell=sh
# Prints when the kubelet last started, in seconds on this host's clock.
export TZ=UTC
date -d "$(systemctl show --property ExecMainStartTimestamp --value kubelet)" +%s
