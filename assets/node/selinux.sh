#!/bin/sh
# Loads garboard's SELinux module, unless the policy has this version of it. Only a reset removes it: running pods have
# processes in its domain.
set -eu
MODULE=/etc/selinux/garboard.cil
MARKER=/var/lib/garboard/done/selinux-module

set -- /var/lib/selinux/*/active/modules/400/garboard
digest=$(sha256sum <$MODULE | cut -c 1-16)
if [ -d "$1" ] && [ -e "$MARKER-$digest" ]; then exit 0; fi
rm -f $MARKER-*
semodule --install $MODULE
: >"$MARKER-$digest"
