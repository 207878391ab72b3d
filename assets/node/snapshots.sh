#!/bin/sh
# Keeps backups of this control plane's etcd member, in the form that `garboard etcd backup` writes.
# Arguments: the seconds between two, and how many to keep.
set -eu
umask 077
export LC_ALL=C
# shellcheck source=/dev/null
. /etc/kubernetes/bootstrap/node.env
FOLDER=/var/lib/garboard/backups
PKI=/etc/kubernetes/pki/etcd
case $NODE_ADDRESS in *:*) host="[$NODE_ADDRESS]" ;; *) host=$NODE_ADDRESS ;; esac

newest_first() { find . -maxdepth 1 -name '2*Z.tar' | sort -r; }

take() {
  etcdctl --endpoints "https://$host:2379" --cacert $PKI/ca.crt --cert $PKI/healthcheck-client.crt \
    --key $PKI/healthcheck-client.key --command-timeout 30m snapshot save snapshot.db &&
    etcdutl snapshot status snapshot.db &&
    tar -cf draft snapshot.db -C /etc/kubernetes/bootstrap/backup backup.json keys.json &&
    sync -d draft &&
    mv draft "$(date -u +%Y%m%dT%H%M%SZ).tar"
}

mkdir -p $FOLDER
cd $FOLDER
while :; do
  # Going by the newest file, a reboot neither skips a backup nor adds one.
  newest=$(newest_first | head -n 1)
  if [ -z "$newest" ] || [ $(($(date +%s) - $(stat -c %Y "$newest"))) -ge "$1" ]; then
    take || echo "no backup was taken" >&2
    rm -f snapshot.db snapshot.db.part draft
  fi
  newest_first | tail -n "+$(($2 + 1))" | xargs -r rm
  sleep 15
done
