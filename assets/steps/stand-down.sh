# shellcheck shell=sh
# uses: etcdctl
# uses: units
# uses: static-pods
# uses: virtual-ip
# uses: etcd-data
# Stops a node's static pods, and leaves its other pods running. The argument says which:
#   lead: none. Its member only stops leading, which it also does for "api"
#   api:  all but etcd
#   etcd: that alone. Its data is set aside
#   all:  both, after which it has to join again
lock kubeadm
case $1 in lead | api) hand_over_lead ;; esac
[ "$1" != lead ] || exit 0
remove_tree "$UNDO"
clean turn
if [ "$1" = all ]; then
  rm -f "$STATE/done/joined" "$STATE/done/verified"
  flush "$STATE/done"
fi
# shellcheck disable=SC2086
[ "$1" = etcd ] || stop_pods ${STATIC_PODS#etcd }
[ "$1" != api ] || exit 0

stop_pods etcd
rm -f "$STATE"/rendered/etcd.yaml
[ "$1" = etcd ] || rm -f "$STATE"/rendered/kube-*.yaml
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
