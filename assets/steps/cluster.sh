# shellcheck shell=sh
# uses: kubeadm
# Has kubeadm write its objects into the cluster. Arguments: what to do, and the URL at which nodes reach the API.
lock "cluster-$1"
host=$(echo "${2%:*}" | sed 's|^https://||; s|[][]||g')
listens "$host" "${2##*:}" || fail "its control plane is not up" "" 75
# cluster-info takes its address from this kubeconfig, and joining nodes take theirs from cluster-info.
kubeconfig=$STATE/cluster-$1.conf
trap 'rm -f "$kubeconfig"' EXIT
sed "s|^\( *server:\).*|\1 $2|" /etc/kubernetes/super-admin.conf >"$kubeconfig"
# What goes into the cluster must not hold one host's overrides.
config=$CONFIG/shared.yaml
[ -f "$config" ] || config=$CONFIG/kubeadm.yaml
phase() {
  kubeadm init phase "$@" --config "$config" --kubeconfig "$kubeconfig" >&2 ||
    fail "kubeadm init phase $* failed" "" 75
}

case $1 in
  config) phase upload-config all ;;
  joining) phase bootstrap-token --skip-token-print ;;
  kube-proxy) phase addon kube-proxy ;;
  coredns) phase addon coredns ;;
esac
