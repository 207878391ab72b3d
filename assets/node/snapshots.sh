#!/bin/sh
# Keeps this control plane's schedule of backups. snapshots.cjs does what is due, and says how long to wait.
# With the argument "check", it only tries the bucket.
set -u
umask 077
# shellcheck source=/dev/null
. /etc/kubernetes/bootstrap/node.env
NOTES=/var/lib/garboard/schedule

program() { /opt/garboard/bin/node --max-semi-space-size=2 /opt/garboard/scripts/snapshots.cjs "$1" "$NODE_NAME"; }

mkdir -p $NOTES
[ "${1:-}" != check ] || { program check; exit; }
# On a new control plane nothing is due before apply wakes it, or the shortest interval is over.
if [ -e $NOTES/started ] || [ -e $NOTES/cluster.yaml ]; then left=0; else left=60; fi
date +%s >$NOTES/started
while :; do
  while [ "$left" -gt 0 ] && [ ! -e $NOTES/wake ]; do
    sleep $((left < 5 ? left : 5))
    left=$((left - 5))
  done
  rm -f $NOTES/wake
  left=$(program round) || left=60
done
