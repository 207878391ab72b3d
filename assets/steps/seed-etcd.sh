# shellcheck shell=sh
# Gives a founding member a data folder that already holds the member list, by restoring an empty database. etcd then
# runs with initial-cluster-state=existing from its first start, so no manifest can ever found a cluster.
# Arguments: the member's name, its peer URL, the founding list, the cluster's id.
lock etcd
[ ! -d /var/lib/etcd/member ] || exit 0
work=/var/lib/etcd/.seed
install -d -m 700 /var/lib/etcd
rm -rf "$work"
mkdir "$work"
cd "$work"

/opt/garboard/bin/etcd --data-dir empty --heartbeat-interval 10 --election-timeout 50 \
  --listen-client-urls unix://client:0 --advertise-client-urls unix://client:0 --listen-peer-urls unix://peer:0 \
  >log 2>&1 8>&- 9>&- &
etcd=$!
trap 'kill $etcd 2>/dev/null' EXIT PIPE
within 60 grep -qs 'ready to serve client requests' log || { quote <log; fail "etcd could not make an empty database"; }
trap - EXIT PIPE
kill $etcd
wait $etcd || true

etcdutl snapshot restore empty/member/snap/db --skip-hash-check --data-dir data --name "$1" \
  --initial-advertise-peer-urls "$2" --initial-cluster "$3" --initial-cluster-token "$4" >&2 ||
  fail "etcdutl could not write the founding member list"
find data -exec sync {} +
mv data/member /var/lib/etcd/member
rm -rf "$work"
sync /var/lib/etcd
