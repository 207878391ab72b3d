# shellcheck shell=sh
# uses: kubeadm
# uses: etcdctl
# uses: units
# uses: static-pods
# Prints how a control plane is doing, and changes nothing. Arguments: the node's address, the API port.
ADDRESS=$1 API_PORT=$2
for name in $STATIC_PODS; do
  if healthy "$name"; then echo "healthy $name"; fi
done
