# shellcheck shell=sh
# uses: units
# uses: static-pods
# uses: etcd-data
# Stops a control plane's static pods, and leaves its other pods running. Argument: "api" for all but etcd, or "all",
# after which it is no longer a member and has to join again. Its etcd data is set aside.
lock kubeadm
remove_tree "$UNDO"
clean turn
if [ "$1" = all ]; then
  rm -f "$STATE/done/joined" "$STATE/done/verified"
  flush "$STATE/done"
fi
stop_pods kube-apiserver kube-controller-manager kube-scheduler
[ "$1" = all ] || exit 0

stop_pods etcd
rm -f "$STATE"/rendered/etcd.yaml "$STATE"/rendered/kube-*.yaml
former=/var/lib/etcd/former-member
# The marker keeps a second attempt from deleting what the first has moved.
if has_etcd_data /var/lib/etcd/member && [ ! -e $former/.incomplete ]; then
  remove_etcd_data $former
  (umask 077 && mkdir -p $former)
  : >$former/.incomplete
  flush $former
fi
[ ! -e $former/.incomplete ] || move_etcd_data /var/lib/etcd/member $former
rm -f $former/.incomplete
remove_etcd_data /var/lib/etcd/member
sync
