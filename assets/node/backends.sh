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
  awk -v self="$NODE_ADDRESS" -v role="$NODE_ROLE" -v api="$API_PORT" -v registry="${REGISTRY_PORT:-}" \
    -v proxy="${REGISTRY_PROXY_PORT:-}" '
    function servers(port, i) {
      for (i = 1; i <= NR; i++)
        printf "  server %s %s:%s%s\n", host[i], host[i], port, (role == "control-plane" && host[i] != self) ? " backup" : ""
    }
    { host[NR] = $1 }
    END {
      print "backend api from health"
      servers(api)
      if (!registry) exit
      print "listen registry from health"
      print "  bind 127.0.0.1:" proxy
      print "  option httpchk GET /"
      print "  http-check expect status 200"
      print "  default-server ca-file /etc/kubernetes/bootstrap/registry/ca.crt verifyhost registry"
      servers(registry)
    }
  ' >$OUT.new || { rm -f $OUT.new && exit 1; }
if cmp -s $OUT.new $OUT; then
  rm $OUT.new
  exit 0
fi
sync $OUT.new
mv $OUT.new $OUT
exec 9>&-
if [ "${1:-}" = reload ] && systemctl is-active --quiet garboard-proxy; then systemctl reload garboard-proxy; fi
