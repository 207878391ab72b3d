# shellcheck shell=sh
# For scripts that start or stop the kubelet and the static pods. They also use units, and to stop pods, virtual-ip. Those
# that check a pod's health use kubeadm and etcdctl too, and set ADDRESS and API_PORT first.

healthy() {
  case $1 in
    kubelet) [ "$(busybox wget -qO- -T 2 http://127.0.0.1:10248/healthz)" = ok ] ;;
    etcd) { ! has_member || listens "$ADDRESS" 2379; } && etcd_client get health ;;
    learner) listens "$ADDRESS" 2379 && etcd_client endpoint status ;;
    kube-apiserver) listens "$ADDRESS" "$API_PORT" && admin --request-timeout 3s get --raw /readyz ;;
    kube-controller-manager) answers 10257 ;;
    kube-scheduler) answers 10259 ;;
  esac >/dev/null 2>&1
}

# The controller manager and the scheduler have self-signed certificates, so only their ports are tried. The user may
# have bound them to the node's address.
answers() { listens 127.0.0.1 "$1" || listens "$ADDRESS" "$1"; }

# Each start of a container has a log file of its own.
starts_of() { find /var/log/pods/kube-system_"$1"-*/"$1" -name '*.log' -printf '%T@ %p\n' 2>/dev/null | sort -n | cut -d' ' -f2-; }

# diagnose_pod POD: quotes its log, and sets `cure`.
diagnose_pod() {
  # The newest container may have only just started.
  said=$(starts_of "$1" | tail -n 2 | xargs -r cat 2>/dev/null | cut -d' ' -f4-)
  if [ -n "$said" ]; then
    # A bad flag is followed by pages of usage text, and the handshake errors come from our own probes.
    { printf '%s\n' "$said" | grep -E '^(Error: |flag provided)' || printf '%s\n' "$said" | grep -v 'TLS handshake error'; } | uniq | quote
    cure_for "$(printf '%s\n' "$said" | grep -E '^(Error: |flag provided|invalid value)|"command failed"')" "its whole log is in /var/log/pods on the host."
  else
    diagnose_unit kubelet
  fi
}

# note_starts POD: call before a change, so that `await` can tell a new container from the old one.
note_starts() {
  starts_of "$1" >"/run/garboard-before-$1"
  : >"/run/garboard-since-$1"
}

new_starts() {
  starts_of "$1" >>"/run/garboard-since-$1"
  sort -u "/run/garboard-since-$1" | grep -cvxFf "/run/garboard-before-$1" || true
}

# settled POD CHECK: true once it is healthy in a new container, or has plainly failed.
settled() {
  # Checking for a crash starts many processes. Where any container will do, every fourth time is enough.
  if [ $((looks += 1)) -lt 4 ] && [ "$needed" = 0 ]; then
    healthy "$2" && outcome=healthy
    return
  fi
  starts=$(new_starts "$1")
  outcome=crashed
  [ "$starts" -lt 3 ] || return 0
  outcome=kubelet
  [ "$(restarts_of kubelet)" -lt $((kubelet_restarts + CRASH_LOOP)) ] || return 0
  healthy kubelet || [ $((kubelet_down += looks)) -lt 60 ] || return 0
  outcome=slow looks=0
  [ "$starts" -ge "$needed" ] && healthy "$2" && outcome=healthy
}

# await POD NEW_CONTAINERS [CHECK]: on failure, sets `failure` and `cure`, and quotes the component's log.
await() {
  # Checking these two starts etcdctl or kubectl, on a machine that is busy already.
  case $1 in etcd | kube-apiserver) PAUSE=0.75 ;; *) PAUSE=0.25 ;; esac
  needed=$2 kubelet_down=0 looks=0 outcome=slow kubelet_restarts=$(restarts_of kubelet)
  if [ "${3:-$1}" = etcd ]; then waiting "etcd, which needs a quorum"; else waiting "$1"; fi
  within 180 settled "$1" "${3:-$1}" || true
  case $outcome in
    healthy) return 0 ;;
    crashed) failure="$1 keeps stopping" ;;
    kubelet) failure="the kubelet did not start" ;;
    *) failure="$1 did not become ready in 3m" ;;
  esac
  if [ "$outcome" = kubelet ]; then diagnose_unit kubelet; else diagnose_pod "$1"; fi
  [ "$outcome $1" != "slow etcd" ] || cure="etcd needs a quorum of its members, and ports 2379 and 2380 open between them; $cure"
  return 1
}

# processes_of POD [sandbox]: those of its static pod, and of no pod that a user has given the same name.
processes_of() {
  read -r _ _ own_node _ <"$STATE/owner" || true
  grep -lsF "\"io.kubernetes.cri.sandbox-name\":\"$1-$own_node\"" /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/config.json |
    while read -r config; do
      grep -qF '"io.kubernetes.cri.sandbox-namespace":"kube-system"' "$config" &&
        grep -qF "\"io.kubernetes.cri.container-type\":\"${2:-container}\"" "$config" &&
        printf '%s\n' "$(cat "${config%/*}/init.pid")"
    done 2>/dev/null || true
}

# The pods that had not started when their manifest was removed.
UNSTARTED=

# stop_pods NAME...: an API server stops listening at once, and would then wait a minute for its watches.
stop_pods() {
  [ $# -gt 0 ] || return 0
  case " $* " in *" kube-apiserver "*) hand_over_address ;; esac
  for name; do
    if [ -f "$MANIFESTS/$name.yaml" ] && has_no_sandbox "$name"; then UNSTARTED="$UNSTARTED $name"; fi
    keep "$MANIFESTS/$name.yaml"
    rm -f "$MANIFESTS/$name.yaml"
  done
  old_kubelet=$(kubelet_process)
  # Otherwise the kubelet could see a container end before it sees that its manifest has gone, and start it again.
  sleep 0.5
  kill_pods "$@"
}

kubelet_process() { systemctl show --property MainPID --value kubelet; }

kill_pods() {
  # shellcheck disable=SC2046
  set -- $(for name; do processes_of "$name"; done)
  [ $# -gt 0 ] || return 0
  kill "$@" 2>/dev/null || true
  within 3 are_gone "$@" || kill -9 "$@" 2>/dev/null || true
}

# Only a static pod's uid has no dashes.
is_forgotten() { ! find /var/lib/kubelet/pods/*/containers/"$1" -maxdepth 0 2>/dev/null | grep -qv 'pods/[^/]*-'; }

has_no_sandbox() { [ -z "$(processes_of "$1" sandbox)" ]; }

was_running() { case "$UNSTARTED " in *" $1 "*) return 1 ;; esac; }
is_removed() { is_forgotten "$1" && has_no_sandbox "$1"; }

# await_removal POD: waits until the kubelet can start a new pod of that name.
await_removal() {
  PAUSE=0.25
  # A pod that comes before the kubelet is done with the last of its name waits ten seconds or more.
  if was_running "$1" && within 4 is_removed "$1"; then return 0; fi
  # A kubelet deletes no pod until it has had its first list of pods from the API. Till then it holds on to the old pod, and
  # the new one waits for ever. Only a sandbox that stops shows that it has let go. One that starts afresh knows only the manifests.
  if [ "$(kubelet_process)" = "${old_kubelet:-}" ] && ! { was_running "$1" && within 6 has_no_sandbox "$1"; }; then
    echo "restarting the kubelet, which may still hold the old $1" >&2
    restart_kubelet || { diagnose_unit kubelet; failure="the kubelet did not start"; return 1; }
  fi
  kill_pods "$1"
}

# release_lease POD: if it led from this host and has stopped, its successor would wait 15 seconds for the lease to run out.
release_lease() {
  [ -z "$(processes_of "$1")" ] || return 0
  read -r _ _ own_node _ <"$STATE/owner"
  holder=$(admin --request-timeout 3s --namespace kube-system get lease "$1" -o 'jsonpath={.spec.holderIdentity}' 2>/dev/null) || return 0
  case $holder in *[!a-z0-9._-]*) return 0 ;; "$own_node"_*) ;; *) return 0 ;; esac
  field='"path": "/spec/holderIdentity"'
  admin --request-timeout 3s --namespace kube-system patch lease "$1" --type json \
    --patch "[{\"op\": \"test\", $field, \"value\": \"$holder\"}, {\"op\": \"replace\", $field, \"value\": \"\"}]" >&2 || true
}

# start_pods FOLDER NAME...: each after what it needs. On failure, sets `failure`.
start_pods() {
  source=$1
  shift
  for stage in etcd kube-apiserver "kube-controller-manager kube-scheduler"; do
    started=
    for pod in $stage; do
      case " $* " in *" $pod "*) started="$started $pod" ;; *) continue ;; esac
      await_removal "$pod" || return 1
      case $pod in kube-controller-manager | kube-scheduler) release_lease "$pod" ;; esac
      note_starts "$pod"
      put "$source/$pod.yaml" "$MANIFESTS/$pod.yaml" 600
    done
    for pod in $started; do await "$pod" 1 || return 1; done
    if [ "$started" = " kube-apiserver" ] && [ -n "$IS_PROXY_PAUSED" ]; then resume_proxy; fi
  done
}

is_up_or_crashing() { healthy kubelet || [ "$(restarts_of kubelet)" -ge $((kubelet_restarts + CRASH_LOOP)) ]; }

# A kubelet that has just started asks the API for its Node before each pod's volumes. Through a proxy that has no server, it
# keeps trying, and each static pod waits twenty seconds. Refused outright, it goes on at once.
IS_PROXY_PAUSED=
pause_lone_proxy() {
  [ -f "$STATE/rendered/kube-apiserver.yaml" ] && [ ! -f "$MANIFESTS/kube-apiserver.yaml" ] || return 0
  [ "$(sort -u "$CONFIG/control-planes" "$STATE/seen-control-planes" 2>/dev/null | grep -c .)" = 1 ] || return 0
  IS_PROXY_PAUSED=yes
  trap resume_proxy EXIT
  stop_unit garboard-proxy
}
resume_proxy() { [ ! -L "$WANTS/garboard-proxy.service" ] || systemctl start garboard-proxy || true; }

restart_kubelet() {
  pause_lone_proxy
  enable_unit kubelet
  restart_unit kubelet || return 1
  kubelet_restarts=$(restarts_of kubelet)
  waiting "the kubelet"
  within 40 is_up_or_crashing && healthy kubelet
}

install_kubelet_settings() {
  install_rendered "$1/config.yaml" /var/lib/kubelet/config.yaml
  for file in kubeadm-flags.env instance-config.yaml; do
    [ ! -f "$1/$file" ] || put "$1/$file" "/var/lib/kubelet/$file" 600
  done
  # The kubelet does not start on a checkpoint that was written under other CPU or memory manager settings.
  [ -e "$STATE/dirty/checkpoints" ] || return 0
  systemctl stop kubelet
  for file in cpu_manager_state memory_manager_state; do
    keep "/var/lib/kubelet/$file"
    rm -f "/var/lib/kubelet/$file"
  done
  clean checkpoints
}
