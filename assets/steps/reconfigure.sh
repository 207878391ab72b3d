# shellcheck shell=sh
# uses: kubeadm
# uses: etcdctl
# uses: units
# uses: static-pods
# uses: virtual-ip
# uses: rollback
# Moves a running node to the staged settings. Arguments: "kubelet" or "control-plane", the node's address, the API port,
# and the services for rollback.sh.
lock kubeadm
ADDRESS=$2 API_PORT=$3 SERVICES=$4
# A pod that was stopped must be started again, with its new or its old settings, even if the connection is lost.
trap '' PIPE

# give_up MESSAGE HINT
give_up() {
  roll_back || true
  fail "$1" "$2"
}

NEW=$STAGE/kubernetes/manifests

# A manifest without what must not cause a restart: the member list counts only at a member's first start.
comparable() { sed '/--initial-cluster=/d; /^    garboard\/restarted: /d' "$1" 2>/dev/null; }
image_of() { sed -n '/^ *image: /{s///p;q;}' "$1"; }

# A kubelet of another version takes every static pod for a new one, and would restart them all at once.
has_new_kubelet() {
  case $(readlink "/proc/$(kubelet_process)/exe") in '' | /usr/local/bin/kubelet) return 1 ;; esac
}

is_due() {
  case $1 in etcd) target=etcd ;; *) target=components ;; esac
  [ -e "$STATE/dirty/$target" ] || has_new_kubelet || [ "$(comparable "$NEW/$1.yaml")" != "$(comparable "$MANIFESTS/$1.yaml")" ]
}

# With one or two members there is never one to spare, and the most that can be asked is that all are healthy.
can_spare_member() {
  view=$(survey fully 2>/dev/null) || return 1
  voters=$(echo "$view" | grep -c '^member .*, false$')
  rest=$(echo "$view" | grep '^healthy ' | grep -cvxF "healthy $(own_url 2379)" || true)
  [ "$rest" -gt $((voters / 2)) ] || { [ "$voters" -le 2 ] && [ "$rest" -eq $((voters - 1)) ]; }
}

switch_kubelet() {
  install_kubelet_settings "$STAGE/kubelet"
  restart_kubelet || { diagnose_unit kubelet; give_up "the kubelet did not start" "$cure"; }
}

# A newer etcd may have changed its data, so one that works stays, whatever fails later.
keep_new_etcd() {
  old=$UNDO/root$MANIFESTS/etcd.yaml
  [ -f "$old" ] && [ "$(image_of "$old")" != "$(image_of "$MANIFESTS/etcd.yaml")" ] || return 0
  put "$MANIFESTS/etcd.yaml" "$STATE/rendered/etcd.yaml" 600
  sed -i '/\/etcd\.yaml$/d' "$UNDO/paths"
}

# shellcheck disable=SC2086
switch_control_plane() {
  etcd='' others='' all=''
  # An API server whose etcd is away leaves requests hanging. One that is stopped sends them to the others.
  if has_member && is_due etcd; then etcd=etcd all=yes; fi
  # Clients that outlive their API server can take a minute to watch again. A controller manager then sees no heartbeats,
  # and marks every node as not ready.
  if is_due kube-apiserver; then all=yes; fi
  for name in ${STATIC_PODS#etcd }; do
    [ -f "$NEW/$name.yaml" ] || continue
    if [ -n "$all" ] || is_due $name; then others="$others $name"; fi
  done
  if [ -n "$etcd" ] && within 4 healthy etcd; then
    waiting "etcd to have a member to spare"
    PAUSE=1 within 120 can_spare_member || give_up "restarting its etcd would leave too few healthy members" \
      "\`garboard status\` shows which member to repair first."
    # etcd does this by itself only once its clients have gone, and those of an etcd host stay to the end.
    [ -n "$others" ] || hand_over_lead
  fi
  for name in $etcd $others; do
    # The label makes it a new pod, which starts at once even if the old one was backing off.
    sed -i "0,/^  labels:\$/s//&\\n    garboard\\/restarted: \"$(date +%s)\"/" "$NEW/$name.yaml"
  done

  stop_pods $others
  stop_pods $etcd
  ! has_new_kubelet || switch_kubelet
  start_pods "$NEW" $etcd || give_up "$failure" "$cure"
  keep_new_etcd
  start_pods "$NEW" $others || give_up "$failure" "$cure"
  for name in $STATIC_PODS; do
    [ -f "$MANIFESTS/$name.yaml" ] || continue
    put "$MANIFESTS/$name.yaml" "$STATE/rendered/$name.yaml" 600
    case " $etcd $others " in *" $name "*) continue ;; esac
    note_starts $name
    await $name 0 || give_up "$failure" "$cure"
  done
  clean etcd
  clean components
}

dirty "$1"
if [ "$1" = kubelet ]; then switch_kubelet; else switch_control_plane; fi
clean "$1"
