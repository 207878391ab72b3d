# shellcheck shell=sh
# Prints what helps to explain an unhealthy node, and changes nothing. Each section follows a line "=== NAME", and has "|"
# before each of its lines. It opens no key, kubeconfig, manifest or setting, and no log of the user's own pods.
# Arguments: the units that a node can have.
set +e

# section NAME COMMAND...
section() {
  echo "=== $1"
  shift
  timeout 15 "$@" 2>&1 </dev/null | tail -n 300 | cut -c 1-2000 | awk '{ print "|" $0 }'
}

section uptime cat /proc/uptime /proc/loadavg
section memory cat /proc/meminfo
section disks df -Pkl -x tmpfs -x overlay
section inodes df -Pil -x tmpfs -x overlay
section addresses ip address
section routes ip route show table all
section failed-units systemctl --failed --no-legend --plain
for unit; do
  # An adopted node's kubelet and containerd may have their units elsewhere.
  case $unit in garboard-*) [ -f "/etc/systemd/system/$unit.service" ] || continue ;; esac
  section "journal/$unit" journalctl --unit "$unit" --lines 300 --output short-iso --no-pager
done
for name in $STATIC_PODS kube-proxy coredns; do
  # The last two containers: the newest may have only just started.
  logs=$(find /var/log/pods/kube-system_"$name"-*/"$name" -name '*.log' -printf '%T@ %p\n' 2>/dev/null | sort -n | tail -n 2 | cut -d' ' -f2-)
  # shellcheck disable=SC2086
  [ -z "$logs" ] || section "pods/$name" tail -q -n 150 $logs
done
