# shellcheck shell=sh
# For scripts that send from a pod's network. Its namespace is held open as descriptor 6, so it ends with the script.
CNI_CONFIG=/etc/cni/net.d/00-garboard.conflist

# containerd uses the first by name.
cni_config() { find -L /etc/cni/net.d -maxdepth 1 -name '*.conf' -o -name '*.conflist' -o -name '*.json' 2>/dev/null | sort | head -n 1; }

has_own_network() { grep -qx NETWORK_PLUGIN=vxlan "$CONFIG/node.env"; }

# cni COMMAND: calls the bridge plugin as containerd would, with the settings that the watcher wrote.
cni() {
  { echo '{"cniVersion": "1.0.0", "name": "garboard",'; grep -E '"(bridge|ipam)":' $CNI_CONFIG; echo '}'; } |
    CNI_COMMAND=$1 CNI_CONTAINERID=garboard-probe CNI_NETNS=/proc/self/fd/6 CNI_IFNAME=eth0 CNI_PATH=/opt/cni/bin /opt/cni/bin/bridge
}

# Attaches a new namespace to the built-in network. That takes no scheduler, image or free pod slot.
attach() {
  within 30 test -f $CNI_CONFIG || { quote_unit garboard-watcher; fail "it has no pod network" "\`journalctl -u garboard-watcher\` on the host has the whole log."; }
  [ "$(cni_config)" = $CNI_CONFIG ] || fail "its pods get their network from $(cni_config)" "remove that file, or set network.plugin to none."
  holder=$(unshare --net sh -c 'sleep 10 >/dev/null 2>&1 7>&- 8>&- 9>&- & echo $!')
  exec 6<"/proc/$holder/ns/net"
  kill "$holder"
  trap 'cni DEL >/dev/null 2>&1 || true' EXIT
  trap 'exit 1' HUP INT PIPE TERM
  # The id is always the same, so an address that a killed script kept is freed here.
  ! grep -qs garboard-probe /run/garboard/addresses/garboard/* || cni DEL >/dev/null
  said=$(cni ADD 2>&1) || { echo "$said" | quote; fail "a pod cannot be attached to its network"; }
}

# After `attach`. The agent answers only once its NetworkPolicy rules are in the kernel, and no pod starts without that.
is_admitted() {
  plugin() { CNI_COMMAND=$1 CNI_CONTAINERID=garboard-probe-$$ /opt/cni/bin/garboard-policy >/dev/null; }
  [ -x /opt/cni/bin/garboard-policy ] || return 0
  printf '{"prevResult": %s}' "$(echo "$said" | sed -n '/^{/,/^}/p')" | plugin ADD && admitted=0 || admitted=1
  plugin DEL
  return "$admitted"
}

# enter_pod [UID]: joins that pod's network, or else attaches a namespace of its own.
enter_pod() {
  [ -n "${1:-}" ] || { attach; return; }
  for bundle in /run/containerd/io.containerd.runtime.v2.task/k8s.io/*; do
    grep -qsF "_$1\"" "$bundle/config.json" || continue
    grep -qF '"io.kubernetes.cri.container-type":"sandbox"' "$bundle/config.json" || continue
    exec 6<"/proc/$(cat "$bundle/init.pid")/ns/net"
    return 0
  done
  fail "the probe pod has stopped" "" 75
}

# from_pod APPLET ARGUMENTS...
from_pod() { timeout 2 nsenter --net=/proc/self/fd/6 /opt/garboard/bin/busybox "$@" 2>/dev/null; }
pod_reaches() { from_pod nc -w 1 "$1" "$2" -e /bin/true; }

# The host's own iptables rules and policies that refuse packets, each after its counters.
refusals() {
  for tool in iptables ip6tables iptables-legacy ip6tables-legacy; do
    $tool-save -c 2>/dev/null | awk -v tool=$tool '
      /^\*/ { table = $0 == "*filter" ? "" : " -t " substr($0, 2) }
      /^:/ && $2 == "DROP" { print $3, tool table, "-P", substr($1, 2), "DROP" }
      / -j (DROP|REJECT)( |$)/ && $3 !~ /^(KUBE|GARBOARD)-/ { $1 = $1 " " tool table; print }'
  done
}

# nftables counts nothing unless it is told to, so these are only suspects. iptables names its chains in capitals.
nft_refusals() {
  nft list ruleset 2>/dev/null | awk '
    $1 == "table" { table = $2 " " $3 }
    $1 == "chain" { chain = $2; isOnPath = 0 }
    / hook (forward|input) / && chain !~ /^[A-Z]+$/ && table !~ /kube-proxy|garboard-/ { isOnPath = 1 }
    isOnPath && /(^|[ \t])(drop|reject)( |;|$)/ && !/ct state invalid/ { $1 = $1; print "nft chain", table, chain ":", $0 }'
}

# blame_host OTHERWISE CHECK...: runs a check that has failed once more, and sets `cure` from what stopped its packets.
blame_host() {
  cure=$1
  shift
  before=$(refusals)
  "$@" || true
  rules=$(refusals | grep -vxF -- "${before:-none}" | cut -d' ' -f2- | sort -r | head -n 3)
  [ -n "$rules" ] || rules=$(nft_refusals | head -n 3)
  if [ -n "$rules" ]; then
    cure="this host's firewall has $(printf '%s\n' "$rules" | sed 's/.*/"&"/' | paste -sd ' ' -). Let the pods' traffic pass before that."
  elif grep -q '^POD_RANGE=.*\.' "$CONFIG/node.env" && [ "$(cat /proc/sys/net/ipv4/ip_forward)" = 0 ]; then
    cure="net.ipv4.ip_forward is 0 on this host, and pods need 1."
  fi
}
