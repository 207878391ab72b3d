# shellcheck shell=sh
# uses: kubeadm
# uses: etcdctl
# uses: units
# uses: static-pods
# Brings up one stage of a new control plane or etcd host. Each waits for the one before, because a pod that starts too
# early sits out a long back-off. Arguments: the stage, the node's address, the API port, the API proxy's URL.
#   etcd, learner, kubelet: the kubelet, with an initial member, a learner, or no member
#   member:                 a learner on a control plane that is running
#   kube-apiserver, controllers: the rest of a control plane
#   join:                   an etcd host's Node
lock kubeadm
ADDRESS=$2 API_PORT=$3

place() {
  cmp -s "$STAGE/kubernetes/manifests/$1.yaml" "$MANIFESTS/$1.yaml" ||
    install_rendered "$STAGE/kubernetes/manifests/$1.yaml" "$MANIFESTS/$1.yaml"
}

# By now the kubelet tries the API only every half minute or so. register URL KUBECONFIG
register() {
  within 20 briefly kubectl --kubeconfig "$2" --cache-dir "$STATE/kubectl" --server "$1" --request-timeout 2s \
    get --raw /readyz >/dev/null 2>&1 || { quote_unit garboard-proxy; fail "the API proxy reaches no API server"; }
  restart_kubelet || fail_unit kubelet "the kubelet did not start"
}

finish_joining() {
  for target in kubelet control-plane etcd components; do clean $target; done
  achieved joined
  remove_tree "$STAGE"
}

case $1 in
  etcd | learner | kubelet)
    # An etcd host's kubelet may be newer than the API servers, until it is told to join. In a restore there is no API
    # yet, and a kubelet would wait on the proxy.
    if [ "$1" = etcd ] || [ ! -f "$STAGE/kubernetes/manifests/kube-apiserver.yaml" ]; then stop_unit garboard-proxy; fi
    note_starts etcd
    [ "$1" = kubelet ] || place etcd
    install_kubelet_settings "$STAGE/kubelet"
    enable_unit kubelet
    restart_unit kubelet || fail_unit kubelet "the kubelet did not start"
    [ "$1" = kubelet ] || await etcd 0 "$1" || fail "$failure" "$cure"
    ;;
  member)
    new_stage
    staged "$CONFIG/kubeadm.yaml" "etcd local"
    [ -f "$MANIFESTS/etcd.yaml" ] || await_removal etcd || fail "$failure" "$cure"
    note_starts etcd
    place etcd
    await etcd 0 learner || fail "$failure" "$cure"
    remove_tree "$STAGE"
    ;;
  kube-apiserver)
    note_starts kube-apiserver
    place kube-apiserver
    await kube-apiserver 0 || fail "$failure" "$cure"
    resume_proxy
    ;;
  controllers)
    # The kubelet restarts before it has new pods to start: one that is cut off while starting waits ten seconds.
    register "$4" /etc/kubernetes/super-admin.conf
    for name in kube-controller-manager kube-scheduler; do
      note_starts $name
      place $name
    done
    for name in kube-controller-manager kube-scheduler; do
      await $name 0 || fail "$failure" "$cure"
    done
    finish_joining
    ;;
  join)
    register "$4" /etc/kubernetes/kubelet.conf
    finish_joining
    ;;
esac
