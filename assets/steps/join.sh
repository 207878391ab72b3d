# shellcheck shell=sh
# uses: kubeadm
# uses: components
# Joins a worker. Standard input is a kubeconfig with the join token and the CA.
lock kubeadm
discovery=/run/garboard-discovery.conf
trap 'rm -f $discovery' EXIT
(umask 077 && cat >$discovery)
check_config "$CONFIG/join.yaml"

# kubeadm waits five seconds after a miss.
waiting "the API proxy to reach a control plane"
within 60 kubectl --kubeconfig $discovery --cache-dir "$STATE/kubectl" --request-timeout 2s get --raw /version \
  >/dev/null 2>&1 || {
  quote_unit garboard-proxy
  fail "it reaches no API server" "open the API port on the control planes to this host."
}

systemctl stop kubelet
rm -f /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf /var/lib/kubelet/pki/kubelet-client-*
enable_unit kubelet
waiting "kubeadm join"
# garboard's own preflight ran before anything changed; kubeadm's would trip over what has been installed since.
if ! kubeadm join --config "$CONFIG/join.yaml" --skip-phases preflight >&2; then
  healthy kubelet || quote_unit kubelet
  rm -f /etc/kubernetes/bootstrap-kubelet.conf
  fail "kubeadm could not join it" "check the kubelet's settings in the cluster file."
fi
put /var/lib/kubelet/config.yaml "$STATE/rendered/config.yaml" 600
clean kubelet
achieved joined
