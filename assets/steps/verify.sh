# shellcheck shell=sh
# Tries the cluster from this node, as a pod would. Arguments: "services" and the API's service address, or
# "dns", the DNS service's address and a name that it must know.
lock "verify-$1"

# Several times, because the Service may still lead to a pod that is gone.
resolves() {
  for _ in 1 2 3 4 5 6; do
    timeout 2 /opt/garboard/bin/busybox nslookup -type="$4" "$2" "$1" 2>/dev/null | grep -q "^Address: $3\$" || return 1
  done
}

case $1 in
  services)
    waiting "kube-proxy's rules"
    within 180 listens "$2" 443 || {
      cat /var/log/pods/kube-system_kube-proxy-*/kube-proxy/*.log 2>/dev/null | cut -d' ' -f4- | quote
      fail "the API's service address $2 does not answer here" "check kube-proxy's settings in the cluster file."
    }
    ;;
  dns)
    waiting "an answer from the cluster's DNS"
    within 120 resolves "$2" "$3" "$4" "$5" || {
      quote_unit garboard-watcher
      fail "the cluster's DNS does not answer here" "open UDP port 8472 between all nodes: pod traffic goes through it."
    }
    ;;
  done)
    # containerd does not flush what it unpacks, and a power cut would leave empty programs in its images.
    sync -f /var/lib/containerd "$STATE"
    achieved verified
    ;;
esac
