#!/bin/sh
# Checks every shell script. A step's script is checked as hosts get it: after common.sh and the scripts that it uses.
set -eu
cd "$(dirname "$0")/.."
shellcheck .ci/run scripts/*.sh bench/*.sh assets/*.sh assets/enrol/*.sh assets/image/*.sh assets/completion/*.bash assets/local/*.sh assets/node/*.sh

joined=$(mktemp -d)
trap 'rm -rf "$joined"' EXIT
for script in assets/steps/*.sh; do
  [ "$script" != assets/steps/obtain.sh ] || continue
  grep -qxF "# uses: $(basename "$script" .sh)" assets/steps/*.sh && continue
  {
    # The shared scripts define more than any one step uses.
    printf '%s\n' '# shellcheck shell=sh disable=SC2034,SC2317,SC2329' 'VERBOSITY=0 CONNECTION=""'
    cat assets/steps/common.sh
    sed -n 's|^# uses: \(.*\)|assets/steps/\1.sh|p' "$script" | xargs -r cat
    [ "$script" != assets/steps/hold.sh ] || cat assets/steps/obtain.sh
    cat "$script"
  } >"$joined/${script##*/}"
done
printf '%s\0' "$joined"/*.sh | xargs -0 -n 8 -P "$(nproc)" shellcheck
