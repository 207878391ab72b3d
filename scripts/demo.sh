#!/bin/sh
# Takes a fresh Debian or Ubuntu machine to a local cluster with an application, and installs what that needs.
# Usage: sudo scripts/demo.sh [FILE...]
# Each FILE is merged into the cluster's, to name mirrors, say.
set -eu
for file; do
  [ -f "$file" ] || { sed -n '2,4s/^# //p' "$0" >&2 && exit 1; }
done
here=$PWD
cd "$(dirname "$0")/.."
. scripts/set-up.sh
# shellcheck disable=SC2119
set_up
build_if_changed
demo=$PWD/scripts/demo.js
cd "$here"
exec node "$demo" "$@"
