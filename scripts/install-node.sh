#!/bin/sh
# Makes sure of Node.js 20.19 or later, with npm. A machine with none gets apt's, if that is new enough. Otherwise the
# checkout gets one of its own in build/node, and the machine's stays as it is.
set -eu
cd "$(dirname "$0")/.."
OLDEST=20.19
OWN=$PWD/build/node
PATH=$OWN/bin:$PATH

is_new_enough() { dpkg --compare-versions "$1" ge $OLDEST 2>/dev/null; }
in_apt() { LC_ALL=C apt-cache policy nodejs | sed -n 's/^ *Candidate: \([0-9]*:\)\{0,1\}\([0-9]\)/\2/p'; }
need_npm() { command -v npm >/dev/null || scripts/apt-install.sh npm; }

# unpack PACKAGE@VERSION SHA512 FOLDER. No script of the package runs.
unpack() {
  archive=$(cd "$draft" && npm pack --loglevel=error "$1")
  echo "$2  $draft/$archive" | sha512sum --check --quiet
  mkdir -p "$3"
  tar -xzf "$draft/$archive" -C "$3" --strip-components=1 --no-same-owner
  rm "$draft/$archive"
}

from_npm() {
  case $(dpkg --print-architecture) in
    amd64) set -- x64 3de1d033cc007661ed640d66068732819c6ce4b8945adb097b3413901774898f7cecaa46ac3d4edad544c9dbcc662b9771e45a9f1b7bae34e70c407038fba3a1 ;;
    arm64) set -- arm64 2c25c99cd4c58b21ae601c36819488e4e04531b92300fb7cb2a0ff34aad6a04d90983812b9b4ea16783a19a349f4427c1e9c413067165a96db72ce15a3e0a71a ;;
    *) echo "error: install Node.js $OLDEST or later, and run this again" >&2 && exit 1 ;;
  esac
  need_npm
  echo "installing Node.js from npm into build/node" >&2
  draft=$OWN.draft
  rm -rf "$draft"
  mkdir -p "$draft"
  unpack "node-linux-$1@20.20.2" "$2" "$draft"
  unpack npm@11.19.1 cedb312b1b7f92421a02cfb68b4194e88f8346651dacd6acc5364a25ef5309d4a32b19616a1ff8aff865e7280c0fa5c0835a99f5cd93368991e2a80ec9da75d2 \
    "$draft/lib/node_modules/npm"
  for program in npm npx; do ln -s "../lib/node_modules/npm/bin/$program-cli.js" "$draft/bin/$program"; done
  mv "$draft" "$OWN"
}

if version=$(node --version 2>/dev/null) && is_new_enough "${version#v}"; then
  need_npm
  exit
fi
rm -rf "$OWN"
if ! command -v node >/dev/null; then
  [ -n "$(in_apt)" ] || apt-get update -qq || true
  ! is_new_enough "$(in_apt)" || exec scripts/apt-install.sh nodejs npm
fi
if command -v micromamba >/dev/null; then
  echo "installing Node.js from conda-forge into build/node" >&2
  micromamba create --yes --quiet --override-channels --channel=conda-forge --prefix="$OWN" "nodejs>=$OLDEST,<21"
else
  from_npm
fi
