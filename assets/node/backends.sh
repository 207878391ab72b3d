#!/bin/sh
# Fills in the API proxy's template with the control planes that garboard named, and those that the agent has seen since.
# Both lists are on disk, so the proxy works at boot. With "reload", a running proxy takes up a change.
set -eu
export LC_ALL=C
CONFIG=/etc/kubernetes/bootstrap
OUT=/var/lib/garboard/backends.cfg
# shellcheck source=/dev/null
. $CONFIG/node.env
exec 9>>/run/garboard-backends-file.lock
flock 9

# A line with the placeholder is repeated for each peer.
peers=$(cat $CONFIG/control-planes /var/lib/garboard/seen-control-planes 2>/dev/null | sort -u | grep -vxF "$NODE_ADDRESS" || true)
servers=$(peers=$peers awk '
  BEGIN { count = split(ENVIRON["peers"], peer) }
  !/@PEER@/ { print; next }
  { for (i = 1; i <= count; i++) { line = $0; gsub(/@PEER@/, peer[i], line); print line } }
' $CONFIG/backends.template)
# A reload cuts connections, and the order of the servers means nothing.
[ ! -f $OUT ] || [ "$(echo "$servers" | sort)" != "$(sort $OUT)" ] || exit 0

echo "$servers" >$OUT.new || { rm -f $OUT.new && exit 1; }
sync -d $OUT.new
mv $OUT.new $OUT
exec 9>&-
if [ "${1:-}" = reload ] && systemctl is-active --quiet garboard-proxy; then systemctl reload garboard-proxy; fi
