#!/bin/sh
# From a fresh checkout to a local cluster: installs what is missing, builds, applies examples/local.yaml.
set -eu
cd "$(dirname "$0")/.."
scripts/install-tools.sh
# This also builds.
npm ci
node dist/cli/main.js apply -f examples/local.yaml --yes
node dist/cli/main.js status demo
