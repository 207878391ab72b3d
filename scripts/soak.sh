#!/bin/sh
# What takes too long for CI. With a test file's name, only that one. Needs root.
set -eu
cd "$(dirname "$0")/.."
. scripts/set-up.sh
set_up soak
npm run build
if [ $# = 0 ]; then
  GARBOARD_MODEL_RUNS=300 npx vitest run --project model model/model
  GARBOARD_SOAK=1 npx vitest run --project 'lab*' --project hosts --project cloud \
    changed-minds hosts/firewalls high-availability upkeep whole-way
fi
exec npx vitest run --project soak --reporter verbose "$@"
