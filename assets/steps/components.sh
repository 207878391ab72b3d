# shellcheck shell=sh
# For scripts that start or stop the kubelet and the control plane's static pods. Those that look at their health also
# use kubeadm and etcdctl, and set ADDRESS and API_PORT first.
COMPONENTS="etcd kube-apiserver kube-controller-manager kube-scheduler"

healthy() {
  case $1 in
    kubelet) [ "$(busybox wget -qO- -T 2 http://127.0.0.1:10248/healthz)" = ok ] ;;
    etcd) { ! is_stacked || listens "$ADDRESS" 2379; } && etcd_client get health ;;
    learner) listens "$ADDRESS" 2379 && etcd_client endpoint status ;;
    kube-apiserver) listens "$ADDRESS" "$API_PORT" && admin --request-timeout 3s get --raw /readyz ;;
    kube-controller-manager) answers 10257 ;;
    kube-scheduler) answers 10259 ;;
  esac >/dev/null 2>&1
}

# With two seconds between tries, this many restarts take under ten seconds.
CRASH_LOOP=3
restarts_of() { systemctl show --property NRestarts --value "$1"; }

# diagnose_unit UNIT: quotes why it stopped, and sets `cure`.
diagnose_unit() {
  log=$(journalctl --unit "$1" --since -45s --lines 600 --output cat --no-pager 2>/dev/null || true)
  fatal=$(printf '%s\n' "$log" | grep -E '"command failed"|Failed to start [A-Z]|Failed at step|^(F[0-9]{4} |Error: |panic: |containerd: )' | tail -n 1)
  if [ -n "$fatal" ]; then printf '%s\n' "$fatal" | quote; else quote_unit "$1"; fi
  cure_for "$fatal" "\`journalctl -u $1\` on the host has its whole log."

  flag=$(printf '%s\n' "$fatal" | grep -oE -- '--[a-z][a-z-]+' | head -n 1)
  defaults=
  [ "$1" != kubelet ] || defaults=/etc/default/kubelet
  for override in $defaults $(systemctl show --property DropInPaths --value "$1"); do
    ! cut -d' ' -f4- "$STATE/files" | grep -qxF -- "$override" || continue
    if [ -n "$flag" ] && grep -v '^ *#' "$override" 2>/dev/null | grep -qF -- "$flag"; then
      cure="$override on the host sets $flag. Correct or remove that file."
      return 0
    fi
    ! grep -qsE '^ *(Exec[A-Za-z]*=.|KUBELET_EXTRA_ARGS=.*-)' "$override" || cure="$override on the host changes how it starts. $cure"
  done
}

# cure_for LOG OTHERWISE: sets `cure`. The cluster file is named only where the program has rejected a setting.
cure_for() {
  cure=$2
  ! printf '%s\n' "$1" | grep -qiE 'unknown (flag|policy)|flag provided but|invalid (argument "|value|configuration)|unrecognized feature|failed to (validate|load|parse) kubelet|is unknown' ||
    cure="Correct that setting in the cluster file, and apply again."
}

# fail_unit UNIT MESSAGE
fail_unit() {
  diagnose_unit "$1"
  fail "$2" "$cure"
}

# These two serve certificates of their own making. Their port is on the node's address if the user has moved it.
answers() { listens 127.0.0.1 "$1" || listens "$ADDRESS" "$1"; }

# Each start of a container has a log file of its own.
starts_of() { find /var/log/pods/kube-system_"$1"-*/"$1" -name '*.log' -printf '%T@ %p\n' 2>/dev/null | sort -n | cut -d' ' -f2-; }

# diagnose_component COMPONENT: quotes its log, and sets `cure`.
diagnose_component() {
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

# note_starts COMPONENT: call before a change, so that `await` can tell a new container from the old one.
note_starts() {
  starts_of "$1" >"/run/garboard-before-$1"
  : >"/run/garboard-since-$1"
}

new_starts() {
  starts_of "$1" >>"/run/garboard-since-$1"
  sort -u "/run/garboard-since-$1" | grep -cvxFf "/run/garboard-before-$1" || true
}

# settled COMPONENT CHECK: true once it is healthy in a new container, or has plainly failed.
settled() {
  # Looking for a failure starts many programs. Where any container will do, every fourth time is enough.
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

# await COMPONENT NEW_CONTAINERS [CHECK]: on failure, sets `trouble` and `cure`, and quotes the component's log.
await() {
  # Each look at these two starts a large program, on a machine that is busy starting them.
  case $1 in etcd | kube-apiserver) PAUSE=0.75 ;; *) PAUSE=0.25 ;; esac
  needed=$2 kubelet_down=0 looks=0 outcome=slow kubelet_restarts=$(restarts_of kubelet)
  if [ "${3:-$1}" = etcd ]; then waiting "etcd, which needs most of its members"; else waiting "$1"; fi
  within 180 settled "$1" "${3:-$1}" || true
  case $outcome in
    healthy) return 0 ;;
    crashed) trouble="$1 keeps stopping" ;;
    kubelet) trouble="the kubelet did not start" ;;
    *) trouble="$1 did not become ready in 3m" ;;
  esac
  if [ "$outcome" = kubelet ]; then diagnose_unit kubelet; else diagnose_component "$1"; fi
  [ "$outcome $1" != "slow etcd" ] || cure="etcd needs most of its members, and ports 2379 and 2380 open between them; $cure"
  return 1
}

# processes_of COMPONENT [sandbox]: those of its static pod, and of no pod that a user has given the same name.
processes_of() {
  for bundle in /run/containerd/io.containerd.runtime.v2.task/k8s.io/*; do
    grep -qsF "\"io.kubernetes.cri.sandbox-name\":\"$1-$(cat "$CONFIG/hostname")\"" "$bundle/config.json" &&
      grep -qF '"io.kubernetes.cri.sandbox-namespace":"kube-system"' "$bundle/config.json" &&
      grep -qF "\"io.kubernetes.cri.container-type\":\"${2:-container}\"" "$bundle/config.json" &&
      printf '%s\n' "$(cat "$bundle/init.pid")"
  done 2>/dev/null || true
}

are_gone() { for process; do ! kill -0 "$process" 2>/dev/null || return 1; done; }

# stop_components NAME...: an API server stops listening at once, and would then wait a minute for its watches.
stop_components() {
  [ $# -gt 0 ] || return 0
  for name; do
    keep "$MANIFESTS/$name.yaml"
    rm -f "$MANIFESTS/$name.yaml"
  done
  old_kubelet=$(kubelet_process)
  # Otherwise the kubelet could see a container end before it sees that its manifest has gone, and start it again.
  sleep 0.5
  kill_components "$@"
}

kubelet_process() { systemctl show --property MainPID --value kubelet; }

kill_components() {
  # shellcheck disable=SC2046
  set -- $(for name; do processes_of "$name"; done)
  [ $# -gt 0 ] || return 0
  kill "$@" 2>/dev/null || true
  within 3 are_gone "$@" || kill -9 "$@" 2>/dev/null || true
}

# Only a static pod's uid has no dashes.
is_forgotten() { ! find /var/lib/kubelet/pods/*/containers/"$1" -maxdepth 0 2>/dev/null | grep -qv 'pods/[^/]*-'; }

has_no_sandbox() { [ -z "$(processes_of "$1" sandbox)" ]; }

# await_removal COMPONENT: waits until the kubelet can start a new pod of that name.
await_removal() {
  PAUSE=0.25
  # A pod that comes before the kubelet is done with the last of its name waits ten seconds or more.
  ! within 4 is_forgotten "$1" || return 0
  # A kubelet deletes no pod until it has had its first list of pods from the API. If the API went away before that, it
  # keeps the old pod running, and the new one waits for ever. A kubelet that starts afresh knows only the manifests.
  if [ "$(kubelet_process)" = "${old_kubelet:-}" ] && ! within 6 has_no_sandbox "$1"; then
    echo "restarting the kubelet, which still runs the old $1" >&2
    restart_kubelet || { diagnose_unit kubelet; trouble="the kubelet did not start"; return 1; }
  fi
  kill_components "$1"
}

# start_components FOLDER NAME...: each after what it needs. On failure, sets `trouble`.
start_components() {
  source=$1
  shift
  for stage in etcd kube-apiserver "kube-controller-manager kube-scheduler"; do
    started=
    for component in $stage; do
      case " $* " in *" $component "*) started="$started $component" ;; *) continue ;; esac
      await_removal "$component" || return 1
      note_starts "$component"
      put "$source/$component.yaml" "$MANIFESTS/$component.yaml" 600
    done
    for component in $started; do await "$component" 1 || return 1; done
  done
}

is_up_or_crashing() { healthy kubelet || [ "$(restarts_of kubelet)" -ge $((kubelet_restarts + CRASH_LOOP)) ]; }

restart_kubelet() {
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
