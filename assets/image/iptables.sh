#!/bin/sh
# Stands in for iptables and its siblings on a host that has none. It comes last on every PATH.
XTABLES_LIBDIR=/opt/garboard/lib/xtables exec /opt/garboard/lib/xtables-nft-multi "${0##*/}" "$@"
