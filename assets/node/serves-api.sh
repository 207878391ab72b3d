#!/bin/sh
# Succeeds while this control plane may hold the virtual IP. Arguments: its address, the API port, the proxy's port.
set -eu
# A closed port shows at once; the proxy takes some seconds to notice, but also knows whether the server is ready.
/opt/garboard/bin/busybox nc -w 2 "$1" "$2" -e /bin/true
exec /opt/garboard/bin/busybox wget -qO /dev/null -T 2 "http://127.0.0.2:$3/"
