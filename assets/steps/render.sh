# shellcheck shell=sh
# uses: kubeadm
# Has kubeadm make a node's files. Certificates and kubeconfigs are installed here; manifests and the kubelet's
# settings stay in the stage for the steps that restart things.
# Arguments: the role, the URL of this node's API server, the API proxy's, and "reissue" for a new API certificate.
lock kubeadm
new_stage
# kubeadm takes a CA certificate without its key for an external CA, and would ask for a control plane's certificates.
[ "$1" = control-plane ] || rm -rf "$STAGE/kubernetes/pki"
staged "$CONFIG/kubelet.yaml" kubelet-start
[ "$1" = control-plane ] || exit 0

pki=$STAGE/kubernetes/pki
[ "$4" != reissue ] || rm -f "$pki/apiserver.crt"
# A key whose certificate is missing, or the reverse, would stop kubeadm from making the pair again.
for name in apiserver apiserver-kubelet-client apiserver-etcd-client front-proxy-client etcd/server etcd/peer \
  etcd/healthcheck-client; do
  if [ ! -s "$pki/$name.crt" ] || [ ! -s "$pki/$name.key" ]; then rm -f "$pki/$name.crt" "$pki/$name.key"; fi
done
rm -f "$STAGE"/kubernetes/*.conf
staged "$CONFIG/kubeadm.yaml" "certs all" "kubeconfig all" "etcd local" "control-plane all"

for file in $(cd "$pki" && find . -name '*.key' && find . -name '*.crt'); do
  cmp -s "$pki/$file" "/etc/kubernetes/pki/$file" ||
    put "$pki/$file" "/etc/kubernetes/pki/$file" "$(stat -c %a "$pki/$file")"
done

# kubeconfig NAME SERVER: installs one that is missing.
kubeconfig() {
  [ ! -s "/etc/kubernetes/$1.conf" ] || return 0
  sed -i "s|^\( *server:\).*|\1 $2|" "$STAGE/kubernetes/$1.conf"
  put "$STAGE/kubernetes/$1.conf" "/etc/kubernetes/$1.conf" 600
}
for name in admin super-admin controller-manager scheduler; do kubeconfig $name "$2"; done

# The kubelet starts from the file that it renews, which saves kubeadm's later switch and restart.
if [ ! -s /etc/kubernetes/kubelet.conf ]; then
  current=/var/lib/kubelet/pki/kubelet-client-current.pem
  for field in certificate key; do
    sed -n "s/^ *client-$field-data: //p" "$STAGE/kubernetes/kubelet.conf" | base64 -d
  done >"$STAGE/kubelet-client.pem"
  put "$STAGE/kubelet-client.pem" /var/lib/kubelet/pki/kubelet-client-first.pem 600
  ln -sfn /var/lib/kubelet/pki/kubelet-client-first.pem $current
  sed -i "s|^\( *client-[a-z]*\)-data:.*|\1: $current|" "$STAGE/kubernetes/kubelet.conf"
  kubeconfig kubelet "$3"
fi
