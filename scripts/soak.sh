#!/bin/sh
# What takes too long for CI. Needs root.
# With a test file's name, only that one. Without, all that has not yet passed on this commit.
set -eu
cd "$(dirname "$0")/.."
. scripts/set-up.sh
set_up soak
npm run build
[ $# = 0 ] || exec npx vitest run --project soak --reporter verbose "$@"

# What passes with uncommitted changes says nothing about the commit.
passed=build/soak/$(git rev-parse HEAD)
[ -z "$(git status --porcelain)" ] || passed=build/soak/uncommitted
rm -rf build/soak/uncommitted
failed=

# Each has a run of its own, so OpenStack does not stay up beside those that follow it.
for file in test/model/model.test.js test/model/growth.test.js test/hosts/firewalls.test.js test/lab/changed-minds.test.js \
  test/lab/high-availability.test.js test/lab/upkeep.test.js test/cloud/whole-way.test.js test/soak/*.test.js; do
  if [ -e "$passed/$file" ]; then
    echo "$file has passed already"
  elif GARBOARD_SOAK=1 GARBOARD_MODEL_RUNS=300 npx vitest run --reporter verbose --reporter ./test/support/summary.js "$file"; then
    install -D /dev/null "$passed/$file"
  else
    failed="$failed $file"
  fi
done
[ -z "$failed" ] || refuse "these failed:$failed" "run it again to try only those."
echo "the whole soak has passed"
