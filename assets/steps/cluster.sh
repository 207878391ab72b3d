# shellcheck shell=sh
# uses: kubeadm
# Has kubeadm write its objects into the cluster. Arguments: what to do, the URL at which nodes reach the API, and for
# an add-on maybe "print", to print its manifests instead.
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

if [ "${3:-}" = print ]; then
  kubeadm init phase addon "$1" --config "$config" --kubeconfig "$kubeconfig" --print-manifest ||
    fail "kubeadm could not make the manifests of $1"
  exit 0
fi
case $1 in
  config) phase upload-config all ;;
  joining) phase bootstrap-token --skip-token-print ;;
  kube-proxy) phase addon kube-proxy ;;
  coredns) phase addon coredns ;;
esac
