# shellcheck shell=sh
# For scripts that start the kubelet and the control plane's static pods. They set ADDRESS and API_PORT first.

etcd_client() {
  case $ADDRESS in *:*) host="[$ADDRESS]" ;; *) host=$ADDRESS ;; esac
  etcdctl --endpoints "https://$host:2379" --cacert /etc/kubernetes/pki/etcd/ca.crt \
    --cert /etc/kubernetes/pki/etcd/healthcheck-client.crt --key /etc/kubernetes/pki/etcd/healthcheck-client.key "$@"
}

healthy() {
  case $1 in
    kubelet) [ "$(busybox wget -qO- -T 2 http://127.0.0.1:10248/healthz)" = ok ] ;;
    etcd) listens "$ADDRESS" 2379 && etcd_client --dial-timeout 1s --command-timeout 2s endpoint health ;;
    kube-apiserver) listens "$ADDRESS" "$API_PORT" && admin --request-timeout 3s get --raw /readyz ;;
    kube-controller-manager) answers 10257 ;;
    kube-scheduler) answers 10259 ;;
  esac >/dev/null 2>&1
}

# These two serve certificates of their own making. Their port is on the node's address if the user has moved it.
answers() { listens 127.0.0.1 "$1" || listens "$ADDRESS" "$1"; }

# Each start of a container has a log file of its own.
starts_of() { find /var/log/pods/kube-system_"$1"-*/"$1" -name '*.log' -printf '%T@ %p\n' 2>/dev/null | sort -n | cut -d' ' -f2-; }

quote_component() {
  newest=$(starts_of "$1" | tail -n 1)
  if [ -s "$newest" ]; then
    # A bad flag is followed by pages of usage text, and the handshake errors come from our own probes.
    { grep -E ' (Error: |flag provided)' "$newest" || grep -v 'TLS handshake error' "$newest"; } | cut -d' ' -f4- | quote
  else
    quote_unit kubelet
  fi
}

# settled COMPONENT: true once it is healthy in a new container, or has plainly failed.
settled() {
  starts_of "$1" >>"$STATE/starts.$$"
  starts=$(sort -u "$STATE/starts.$$" | wc -l)
  outcome=crashed
  [ $((starts - earlier)) -lt 3 ] || return 0
  healthy kubelet || [ $((kubelet_down += 1)) -lt 60 ] || return 0
  outcome=slow
  [ $((starts - earlier)) -ge "$needed" ] && healthy "$1" && outcome=healthy
}

# note_starts COMPONENT: call before a change, so that `await` can tell a new container from the old one.
note_starts() {
  starts_of "$1" >"$STATE/starts.$$"
  earlier=$(wc -l <"$STATE/starts.$$")
}

# await COMPONENT NEW_CONTAINERS: on failure, sets `trouble` and quotes the component's log.
await() {
  # Each look at these two starts a large program, on a machine that is busy starting them.
  case $1 in etcd | kube-apiserver) PAUSE=0.75 ;; *) PAUSE=0.25 ;; esac
  needed=$2 kubelet_down=0
  if [ "$1" = etcd ]; then waiting "etcd, which needs most of its members"; else waiting "$1"; fi
  within 180 settled "$1" || true
  rm -f "$STATE/starts.$$"
  case $outcome in
    healthy) return 0 ;;
    crashed) trouble="$1 keeps stopping" ;;
    *) trouble="$1 did not become ready in 3m" ;;
  esac
  if healthy kubelet; then quote_component "$1"; else quote_unit kubelet; fi
  return 1
}

restart_kubelet() {
  enable_unit kubelet
  systemctl restart kubelet
  waiting "the kubelet"
  within 40 healthy kubelet
}

install_kubelet_settings() {
  install_rendered "$1/config.yaml" /var/lib/kubelet/config.yaml
  for file in kubeadm-flags.env instance-config.yaml; do
    [ ! -f "$1/$file" ] || put "$1/$file" "/var/lib/kubelet/$file" 644
  done
}
