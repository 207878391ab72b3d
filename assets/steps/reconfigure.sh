# shellcheck shell=sh
# uses: kubeadm
# uses: etcdctl
# uses: components
# uses: go-back
# Moves a running node to the staged settings. Arguments: "kubelet" or "control-plane", the node's address, the API port.
lock kubeadm
ADDRESS=$2 API_PORT=$3
# A component that is down must be brought back, one way or the other, even if the connection is lost.
trap '' PIPE

give_up() {
  go_back || true
  fail "$1" "Correct the cluster file and apply again."
}

# The member list counts only at a member's first start.
essence() { sed '/--initial-cluster=/d; /^    garboard\/restarted: /d' "$1" 2>/dev/null; }
image_of() { sed -n 's/^ *image: //p' "$1" 2>/dev/null; }

# is_due COMPONENT PART
is_due() {
  [ -e "$STATE/dirty/$2" ] || [ "$(essence "$STAGE/kubernetes/manifests/$1.yaml")" != "$(essence "$MANIFESTS/$1.yaml")" ]
}

# switch PART COMPONENT...: the label makes each a new pod, which starts at once even if the old one was backing off.
switch() {
  part=$1 old='' switched=
  shift
  for name; do
    note_starts "$name"
    if is_due "$name" "$part"; then
      old="$old $(processes_of "$name")" switched="$switched $name "
      sed -i "0,/^  labels:\$/s//&\\n    garboard\\/restarted: \"$(date +%s)\"/" "$STAGE/kubernetes/manifests/$name.yaml"
      install_rendered "$STAGE/kubernetes/manifests/$name.yaml" "$MANIFESTS/$name.yaml"
    else
      put "$MANIFESTS/$name.yaml" "$STATE/rendered/$name.yaml" 600
    fi
  done
  # shellcheck disable=SC2086
  [ "$1" != kube-apiserver ] || [ -z "$switched" ] || { sleep 0.5; end_processes 3 $old; }
  for component; do
    case $switched in *" $component "*) fresh=1 ;; *) fresh=0 ;; esac
    await "$component" $fresh || give_up "$trouble"
  done
}

# With one or two members there is never one to spare, and the most that can be asked is that all are healthy.
can_spare_member() {
  view=$(survey 2>/dev/null) || return 1
  voters=$(echo "$view" | grep -c '^member .*, false$')
  others=$(echo "$view" | grep '^healthy ' | grep -cvxF "healthy $(own_url 2379)" || true)
  [ "$others" -gt $((voters / 2)) ] || { [ "$voters" -le 2 ] && [ "$others" -eq $((voters - 1)) ]; }
}

switch_etcd() {
  if is_due etcd etcd && healthy etcd; then
    waiting "etcd to have a member to spare"
    PAUSE=1 within 120 can_spare_member || give_up "restarting its etcd would leave too few healthy members"
    # An API server whose etcd is away leaves requests hanging. One that is stopped sends them to the others.
    stop_components kube-apiserver
  fi
  switch etcd etcd
  clean etcd
  # A newer etcd may have changed its data, so one that works stays, whatever fails later.
  if [ -f "$UNDO/root$MANIFESTS/etcd.yaml" ] && [ "$(image_of "$UNDO/root$MANIFESTS/etcd.yaml")" != "$(image_of "$MANIFESTS/etcd.yaml")" ]; then
    sed -i '/\/etcd\.yaml$/d' "$UNDO/paths"
    rm "$UNDO/root$MANIFESTS/etcd.yaml"
  fi
}

dirty "$1"
if [ "$1" = kubelet ]; then
  install_kubelet_settings "$STAGE/kubelet"
  restart_kubelet || { quote_unit kubelet; give_up "the kubelet did not start"; }
else
  ! is_stacked || switch_etcd
  switch components kube-apiserver
  switch components kube-controller-manager kube-scheduler
  clean components
fi
clean "$1"
