# shellcheck shell=sh
# The steps of a scheduled backup. encryption-file.sh goes before this. Status 75 says that etcd may soon be back.
# "size": prints the bytes in this member's database. "save FILE": writes a snapshot. "encryption-file": prints that.
set -eu
export LC_ALL=C
# shellcheck source=/dev/null
. /etc/kubernetes/bootstrap/node.env
PKI=/etc/kubernetes/pki/etcd
case $NODE_ADDRESS in *:*) host="[$NODE_ADDRESS]" ;; *) host=$NODE_ADDRESS ;; esac

client() {
  etcdctl --endpoints "https://$host:2379" --cacert $PKI/ca.crt --cert $PKI/healthcheck-client.crt \
    --key $PKI/healthcheck-client.key "$@"
}
fail() {
  echo "$1" >&2
  exit "$2"
}

case $1 in
  size)
    # A member that is cut off has stale data, which must not take the place of good backups. This read needs a quorum.
    client get /garboard/none >/dev/null || fail "its etcd is down, or has no quorum" 75
    client endpoint status -w fields | sed -n 's/^"DBSize" : //p' | grep . || fail "its etcd does not answer" 75
    ;;
  save)
    client --command-timeout 30m snapshot save "$2" >&2 || fail "its etcd gave no snapshot" 75
    etcdutl snapshot status "$2" >&2 || fail "the snapshot's database is damaged" 1
    ;;
  encryption-file) encryption_file ;;
esac
