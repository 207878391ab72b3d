#!/bin/sh
# Makes this machine a node of the cluster, or brings it up to this bundle. Run it as root, as often as you like.
#
#   --name NAME               the node's name (default: the hostname)
#   --address ADDRESS         the address that other nodes use (default: the one that leads to the control planes)
#   --second-address ADDRESS  with two IP families, its address of the second (default: the one on the same interface)
#   --reset                   leave this machine as it was found, once `garboard bundle expel` has removed the node
#   --force-reset             the same, although it is still a member of etcd
#
# In braces, a script that is cut short does nothing.
{
  set -eu
  umask 077
  export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/garboard/bin
  BUNDLE=$(cd "$(dirname "$0")" && pwd)
  cd "$BUNDLE"
  if [ "# sha256 $(sed '$d' "${0##*/}" | sha256sum)" != "$(tail -n 1 "${0##*/}")  -" ] ||
    ! { echo "@SUMS@  SHA256SUMS" | sha256sum --check --quiet && sha256sum --check --quiet SHA256SUMS; } >&2; then
    echo "error: this bundle is cut off or damaged; nothing was changed" >&2
    echo "  hint: copy and unpack it again." >&2
    exit 1
  fi
  for part in settings enrol/*.sh; do
    # shellcheck source=/dev/null
    . "$BUNDLE/$part"
  done
  main "$@"
  exit
}
