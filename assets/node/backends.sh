#!/bin/sh
# Writes the API proxy's servers: the control planes that garboard named, and those that the watcher has seen since.
# Both lists are on disk, so the proxy works at boot. With "reload", a running proxy takes up a change.
set -eu
export LC_ALL=C
# shellcheck source=/dev/null
. /etc/kubernetes/bootstrap/node.env
OUT=/var/lib/garboard/backends.cfg
exec 9>>/run/garboard-backends-file.lock
flock 9

# A control plane keeps to its own API server while that is healthy, so its kubelet never meets an older one.
cat /etc/kubernetes/bootstrap/control-planes /var/lib/garboard/seen-control-planes 2>/dev/null | sort -u |
  awk -v self="$NODE_ADDRESS" -v port="$API_PORT" -v role="$NODE_ROLE" '
    BEGIN { print "backend api from health" }
    { printf "  server %s %s:%s%s\n", $1, $1, port, (role == "control-plane" && $1 != self) ? " backup" : "" }
  ' >$OUT.new
if cmp -s $OUT.new $OUT; then
  rm $OUT.new
  exit 0
fi
sync $OUT.new
mv $OUT.new $OUT
exec 9>&-
if [ "${1:-}" = reload ] && systemctl is-active --quiet garboard-proxy; then systemctl reload garboard-proxy; fi
