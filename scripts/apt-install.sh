#!/bin/sh
# Installs those of the named packages that this machine lacks. Needs root only if there are any.
set -eu
missing=
for package; do
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "installing with apt:$missing" | fmt -w 80 >&2
# A terminal shows apt's progress, and a log gets only its errors.
[ -t 1 ] || exec >/dev/null
# One unrelated source that is down must not stop this.
apt-get update -qq || true
# A machine that has just started may be installing its updates.
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 $missing
