# shellcheck shell=sh
# uses: components
# Stops a control plane's static pods, and leaves its other pods running. Argument: "api" for all but etcd, or "all",
# after which it is no longer a member and has to join again. Its etcd data is set aside.
lock kubeadm
remove_tree "$UNDO"
clean turn
if [ "$1" = all ]; then
  rm -f "$STATE/done/joined" "$STATE/done/verified"
  sync "$STATE/done"
fi
stop_components kube-apiserver kube-controller-manager kube-scheduler
[ "$1" = all ] || exit 0

stop_components etcd
rm -f "$STATE"/rendered/etcd.yaml "$STATE"/rendered/kube-*.yaml
if [ -d /var/lib/etcd/member/wal ]; then
  remove_tree /var/lib/etcd/former-member
  mv /var/lib/etcd/member /var/lib/etcd/former-member
fi
remove_tree /var/lib/etcd/member
sync
