# shellcheck shell=sh
# uses: units
# uses: static-pods
# uses: pod-network
# Verifies that a node works. The first argument says what to do:
#   begin                         marks the node as unverified, and prints the control plane's static pods
#   crashes UNIT[=COUNT]...       prints how often each has restarted, and fails on a crash loop since COUNT
#   static-pod NAME MESSAGE       fails with that pod's log
#   sandbox-image                 prints the pause image, if the node has a pod network
#   services ADDRESS [POD]        reaches the API's Service
#   reaches ADDRESS               prints "no" if that Service does not answer
#   pods POD ADDRESSES...         reaches any one of these DNS pods, at all its addresses, which have commas between them
#   dns SERVER NAME ADDRESS TYPE [POD]
#   port UNIT ADDRESS PORT MESSAGE HINT PID_FILE   waits for a service's probe. The last two may be empty
#   done                          marks it as verified
# POD is the uid of the pod to send from. It is empty with the built-in network.
case $1 in services | pods | dns) lock probe ;; *) lock "verify-$1" ;; esac

wireguard_port() { sed -n 's/^WIREGUARD_PORT=//p' "$CONFIG/node.env"; }
is_encrypting() { grep -qsx "$(wireguard_port)" /run/garboard/encrypted; }
has_no_wireguard() { [ ! -e /sys/class/net/garboard-wg ]; }

tunnel_hint() {
  has_own_network || { echo "that every node lets in the pod network's traffic." && return; }
  [ -z "$(wireguard_port)" ] || { echo "that every node lets in UDP port $(wireguard_port)." && return; }
  printf 'that every node lets in UDP port %s. ' "$(sed -n 's/^VXLAN_PORT=//p' "$CONFIG/node.env")"
  echo "On VMware, NSX drops 8472, so make the cluster with another network.port; and under vmxnet3," \
    "\`ethtool -k garboard0\` must show tx-checksum-ip-generic off."
}

# Several times, because the Service may still lead to a pod that is gone.
resolves() {
  for _ in 1 2 3 4 5 6; do from_pod nslookup -type="$4" "$2" "$1" | grep -q "^Address: $3\$" || return 1; done
}

reaches_any() {
  for addresses; do
    for target in $(echo "$addresses" | tr , ' '); do pod_reaches "$target" 53 || continue 2; done
    return 0
  done
  return 1
}

NFT=/opt/garboard/bin/nft
has_filter() { $NFT list chain inet garboard-overlay input >/dev/null 2>&1; }

has_no_proxy() { ! grep -qsx kube-proxy /proc/[0-9]*/comm; }

# In its nftables mode, kube-proxy empties the chain of an endpoint that goes, and deletes it later. If it restarts in
# between and the endpoint is back, as in a restore, it uses the empty chain for good. Without its table it starts afresh.
repair_proxy_table() {
  for bundle in /run/containerd/io.containerd.runtime.v2.task/k8s.io/*; do
    grep -qsF '"io.kubernetes.cri.container-name":"kube-proxy"' "$bundle/config.json" || continue
    grep -qsF '"io.kubernetes.cri.sandbox-namespace":"kube-system"' "$bundle/config.json" || continue
    proxy=$(cat "$bundle/init.pid") is_broken=no
    for family in ip ip6; do
      nsenter -t "$proxy" -m -r nft list table $family kube-proxy 2>/dev/null | awk '
        $1 == "}" && chain ~ /^endpoint-/ { empty[chain] }
        { chain = $1 == "chain" ? $2 : ""; for (i = 1; i < NF; i++) if ($i == "goto") { sub(/,$/, "", $(i + 1)); used[$(i + 1)] } }
        END { for (name in used) if (name in empty) exit 0; exit 1 }' || continue
      nsenter -t "$proxy" -m -r nft delete table $family kube-proxy && is_broken=yes
    done
    [ $is_broken = no ] || { echo "restarting kube-proxy, whose rules led to an empty chain" >&2 && kill "$proxy"; } || true
  done
}

# One answer is enough. After a restore or a death, the Service leads to API servers that are gone until their leases run out.
is_served_or_crashing() {
  if listens "$1" 443; then is_served=yes && return 0; fi
  [ $((looks += 1)) != 1 ] || note_starts kube-proxy
  [ $((looks % 8)) != 4 ] || repair_proxy_table
  [ $((looks % 8)) = 0 ] && [ "$(new_starts kube-proxy)" -ge 2 ] && has_no_proxy
}

# is_serving ADDRESS PORT PID_FILE
is_serving() { { [ -z "$3" ] || [ -s "$3" ]; } && listens "$1" "$2"; }

case $1 in
  begin)
    keep "$STATE/done/verified"
    rm -f "$STATE/done/verified"
    for name in $STATIC_PODS; do [ ! -f "$MANIFESTS/$name.yaml" ] || echo "$name"; done
    ;;
  crashes)
    shift
    units=
    for watched; do units="$units ${watched%=*}"; done
    # shellcheck disable=SC2086
    counts=$(systemctl show --property NRestarts --value $units)
    for count in $counts; do
      watched=$1 unit=${1%=*}
      shift
      [ "$unit" = "$watched" ] || [ "$count" -lt $((${watched#*=} + CRASH_LOOP)) ] || fail_unit "$unit" "$unit keeps stopping"
      echo "$unit=$count"
    done
    ;;
  static-pod)
    diagnose_pod "$2"
    fail "$3" "$cure"
    ;;
  sandbox-image)
    [ -z "$(cni_config)" ] || sed -n 's/^ *sandbox_image = "\(.*\)"$/\1/p' /etc/containerd/config.toml
    ;;
  services)
    if [ -z "${3:-}" ]; then
      waiting "kube-proxy's rules"
      looks=0 is_served=no
      within 180 is_served_or_crashing "$2" || true
      if [ $is_served = no ] && ! listens "$2" 443; then
        diagnose_pod kube-proxy
        ! has_no_proxy || fail "kube-proxy does not run here" "$cure"
        blame_host "kube-proxy's log is in /var/log/pods on the host." listens "$2" 443
        fail "the API's service address $2 does not answer here" "$cure"
      fi
      has_own_network || exit 0
      # Routes from before an update would hide that the agent fails.
      [ ! -x $NFT ] || within 30 has_filter ||
        { quote_unit garboard-watcher; fail "its pod network has no filter" "its kernel needs nftables."; }
      if [ -n "$(wireguard_port)" ]; then
        waiting "WireGuard"
        within 45 is_encrypting || { quote_unit garboard-watcher; fail "its pods' traffic is not all encrypted" "check $(tunnel_hint)"; }
      else
        within 45 has_no_wireguard || { quote_unit garboard-watcher; fail "it has not turned encryption off" ""; }
      fi
    fi
    enter_pod "${3:-}"
    [ -n "${3:-}" ] || is_admitted ||
      { quote_unit garboard-watcher; fail "its agent admits no pod" "its log says why NetworkPolicy cannot be applied."; }
    waiting "a pod to reach a Service"
    within 20 pod_reaches "$2" 443 || {
      blame_host "check what filters or routes traffic from the pod range on this host." pod_reaches "$2" 443
      fail "its pods cannot reach the API's service address $2" "$cure"
    }
    ;;
  reaches)
    listens "$2" 443 || echo no
    ;;
  pods)
    enter_pod "$2"
    shift 2
    within 5 reaches_any "$@" || {
      blame_host "check $(tunnel_hint)" reaches_any "$@"
      fail "its pods cannot reach a pod on another node" "$cure" 75
    }
    ;;
  dns)
    enter_pod "${6:-}"
    waiting "an answer from the cluster's DNS"
    within 120 resolves "$2" "$3" "$4" "$5" || {
      blame_host "check CoreDNS's log, and $(tunnel_hint)" resolves "$2" "$3" "$4" "$5"
      fail "the cluster's DNS does not answer its pods" "$cure"
    }
    ;;
  port)
    waiting "$2 to answer"
    within 60 is_serving "$3" "$4" "$7" || { quote_unit "$2"; fail "$5" "$6"; }
    ;;
  done)
    # The kubelet may now clean away the images of earlier versions.
    [ ! -f "$STATE/superseded" ] || while read -r image; do
      cut -d' ' -f1 "$STATE"/containers/*.digest | grep -qxF "$image" ||
        ctr -n k8s.io images label "$image" io.cri-containerd.pinned= >/dev/null || true
    done <"$STATE/superseded"
    rm -f "$STATE/superseded"
    # containerd does not flush what it unpacks, and a power cut would leave empty binaries in its images.
    sync -f /var/lib/containerd "$STATE"
    achieved verified
    ;;
esac
