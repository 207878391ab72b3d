# shellcheck shell=sh
# uses: kubeadm
# Has kubeadm make a node's files. Certificates and kubeconfigs are installed here; manifests and the kubelet's
# settings stay in the stage for the steps that restart things.
# Arguments: "kubelet" for its settings alone, "etcd" for that manifest too, or "all", the URL of this node's API server,
# and the certificates and kubeconfigs to issue afresh.
lock kubeadm
scope=$1 server=$2
shift 2
new_stage
# kubeadm takes a CA certificate without its key for an external CA, and would ask for a control plane's certificates.
[ "$scope" = all ] || remove_tree "$STAGE/kubernetes/pki"
staged "$CONFIG/kubelet.yaml" kubelet-start
[ "$scope" != etcd ] || staged "$CONFIG/kubeadm.yaml" "etcd local"
[ "$scope" = all ] || exit 0

pki=$STAGE/kubernetes/pki
for name; do rm -f "$pki/$name.crt" "$pki/$name.key"; done
rm -f "$STAGE"/kubernetes/*.conf
staged "$CONFIG/kubeadm.yaml" "certs all" "kubeconfig all" "etcd local" "control-plane all"

# A control plane that has given its member up keeps nothing with which to pose as one.
if [ -f "$CONFIG/etcd-servers" ] && [ ! -f "$STAGE/kubernetes/manifests/etcd.yaml" ]; then
  for file in server.crt server.key peer.crt peer.key; do
    [ -f "$PKI/etcd/$file" ] || continue
    keep "$PKI/etcd/$file"
    rm -f "$pki/etcd/$file" "$PKI/etcd/$file"
  done
fi

# install_secret PATH TARGET: the target must restart, as it reads the file only when it starts.
install_secret() {
  ! cmp -s "$STAGE/kubernetes/$1" "/etc/kubernetes/$1" || return 0
  dirty "$2"
  # A mode that was made stricter on the host stays so.
  made=$(stat -c %a "$STAGE/kubernetes/$1") found=777
  ! exists "/etc/kubernetes/$1" || found=$(stat -c %a "/etc/kubernetes/$1")
  put "$STAGE/kubernetes/$1" "/etc/kubernetes/$1" "$(printf %o $((0$made & (0$found | 0400))))"
}

for file in $(cd "$pki" && find . -name '*.key' && find . -name '*.crt'); do
  case $file in ./apiserver.* | ./etcd/*) install_secret "pki/$file" - ;; *) install_secret "pki/$file" components ;; esac
done

trusted=$(trusted_cas | base64 -w0)
for name in admin.conf super-admin.conf controller-manager.conf scheduler.conf; do
  case " $* " in
    *" $name "*) sed -i "s|^\( *server:\).*|\1 $server|" "$STAGE/kubernetes/$name" ;;
    *) cp "/etc/kubernetes/$name" "$STAGE/kubernetes/$name" ;;
  esac
  # kubeadm would name the signer alone.
  sed -i "s|^\( *certificate-authority-data:\).*|\1 $trusted|" "$STAGE/kubernetes/$name"
  case $name in *admin.conf) install_secret $name - ;; *) install_secret $name components ;; esac
done
