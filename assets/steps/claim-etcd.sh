# shellcheck shell=sh
# uses: etcdctl
# Marks an external etcd as this cluster's, unless it holds another's data. Argument: the cluster's id.
lock etcd
KEY=/garboard/cluster
keys=$(etcd_client get /registry --prefix --keys-only --limit 1) ||
  fail "the external etcd does not answer here" "check spec.etcd.external, and that its ports are open to this host." 75
# Of two clusters that try at once, only one makes the key.
[ -n "$keys" ] || printf 'create("%s") = "0"\n\nput %s %s\n\n\n' $KEY $KEY "$1" | etcd_client txn >/dev/null
[ "$(etcd_client get $KEY --print-value-only)" = "$1" ] ||
  fail "the external etcd holds another cluster's data" "give this one an etcd of its own, or delete /registry and $KEY there."
