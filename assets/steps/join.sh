# shellcheck shell=sh
# uses: kubeadm
# uses: units
# Joins a worker. Standard input is a kubeconfig with the join token and the CA.
lock kubeadm
discovery=/run/garboard-discovery.conf
trap 'rm -f $discovery' EXIT
(umask 077 && cat >$discovery)
check_config "$CONFIG/join.yaml"

# kubeadm waits five seconds after a miss.
waiting "the API proxy to reach a control plane"
within 60 briefly kubectl --kubeconfig $discovery --cache-dir "$STATE/kubectl" --request-timeout 2s get --raw /version \
  >/dev/null 2>&1 || {
  quote_unit garboard-proxy
  fail "it reaches no API server" "open the API port on the control planes to this host."
}

systemctl stop kubelet
systemctl reset-failed kubelet 2>/dev/null || true
kubelet_restarts=$(restarts_of kubelet)
rm -f /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf /var/lib/kubelet/pki/kubelet-client-*
# Without it, the kubelet logs an error every second.
make_folder "$MANIFESTS"
enable_unit kubelet
waiting "kubeadm join"
# garboard's own preflight ran before anything changed; kubeadm's would trip over what has been installed since.
GOGC=400 GOMAXPROCS=1 env kubeadm --v="$VERBOSITY" join --config "$CONFIG/join.yaml" --skip-phases preflight >&2 &
joining=$! looks=0
# kubeadm would wait four minutes for a kubelet that crashes.
is_crashing() { [ "$(restarts_of kubelet)" -ge $((kubelet_restarts + CRASH_LOOP)) ]; }
is_over() { are_gone $joining || { [ $(((looks += 1) % 20)) = 0 ] && is_crashing; }; }
PAUSE=0.1 within 420 is_over || true
kill $joining 2>/dev/null || true
if ! wait $joining; then
  rm -f /etc/kubernetes/bootstrap-kubelet.conf
  ! is_crashing || fail_unit kubelet "the kubelet did not start"
  fail "kubeadm could not join it" "\`journalctl -u kubelet\` on the host has the kubelet's log."
fi
# kubeadm lets everyone read it.
chmod 600 /var/lib/kubelet/config.yaml
put /var/lib/kubelet/config.yaml "$STATE/rendered/config.yaml" 600
clean kubelet
achieved joined
