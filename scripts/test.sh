#!/bin/sh
# Everything that CI runs: the linters, the type checker, the unit tests, and the tests on real hosts. Needs root.
set -eu
cd "$(dirname "$0")/.."
. scripts/set-up.sh
set_up test
npm run lint &
lint=$!
npm run typecheck
npm run build
npm run mutate
wait "$lint"
exec npx vitest run --project '!soak' --reporter verbose --reporter ./test/support/summary.js
