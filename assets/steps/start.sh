# shellcheck shell=sh
# uses: kubeadm
# uses: etcdctl
# uses: units
# uses: static-pods
# Brings up one stage of a new control plane. Each waits for the one before, because a pod that starts too
# early sits out a long back-off. Arguments: the stage, the node's address, the API port, the API proxy's URL.
lock kubeadm
ADDRESS=$2 API_PORT=$3

place() {
  cmp -s "$STAGE/kubernetes/manifests/$1.yaml" "$MANIFESTS/$1.yaml" ||
    install_rendered "$STAGE/kubernetes/manifests/$1.yaml" "$MANIFESTS/$1.yaml"
}

case $1 in
  etcd | learner | kubelet)
    note_starts etcd
    [ "$1" = kubelet ] || place etcd
    install_kubelet_settings "$STAGE/kubelet"
    enable_unit kubelet
    restart_unit kubelet || fail_unit kubelet "the kubelet did not start"
    [ "$1" = kubelet ] || await etcd 0 "$1" || fail "$failure" "$cure"
    ;;
  kube-apiserver)
    note_starts kube-apiserver
    place kube-apiserver
    await kube-apiserver 0 || fail "$failure" "$cure"
    ;;
  controllers)
    # By now the kubelet tries the API only every half minute or so. It restarts before it has new pods to start,
    # because one that is cut off while starting waits ten seconds for another try.
    within 20 admin --server "$4" --request-timeout 2s get --raw /readyz >/dev/null 2>&1 ||
      { quote_unit garboard-proxy; fail "the API proxy reaches no API server"; }
    restart_kubelet || fail_unit kubelet "the kubelet did not start"
    for name in kube-controller-manager kube-scheduler; do
      note_starts $name
      place $name
    done
    for name in kube-controller-manager kube-scheduler; do
      await $name 0 || fail "$failure" "$cure"
    done
    for target in kubelet control-plane etcd components; do clean $target; done
    achieved joined
    remove_tree "$STAGE"
    ;;
esac
