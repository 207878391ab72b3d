# shellcheck shell=sh
# uses: etcdctl
# Drops etcd's earlier revisions, and has one member after another write its database anew without them.
lock snapshot
revision=$(etcd_client endpoint status -w fields | sed -n 's/^"Revision" : //p')
[ -n "$revision" ] || fail "its etcd member does not answer" "" 75
said=$(etcd_client --command-timeout 10m compact --physical "$revision" 2>&1) ||
  case $said in *"has been compacted"*) ;; *) fail "etcd: $(echo "$said" | tail -n 1)" "" 75 ;; esac
said=$(etcd_client --command-timeout 10m defrag --cluster 2>&1) || fail "etcd: $(echo "$said" | grep -i '^fail' | tail -n 1)" "" 75
