#!/bin/sh
# Downloads one layer of a thin bundle, and checks it. Arguments: its SHA-256 in hex, and the file to write.
# If it fails, standard output has two lines: the fault and its cure.
set -eu
fail() { printf '%s\n' "$@" && exit 1; }

# The URL may hold a password, so it goes on standard input.
url=$(cat "$(dirname "$0")/url")/blobs/sha256/$1
if command -v curl >/dev/null; then
  printf 'url = "%s"\n' "$url" | curl --config - --fail --silent --show-error --location --retry 5 --output "$2"
else
  command -v wget >/dev/null || fail "a thin bundle needs curl or wget" "install one, or use a full bundle."
  printf '%s\n' "$url" | wget --quiet --input-file - --tries 5 --output-document "$2"
fi || fail "the layer sha256:$1 could not be fetched" "unpack the cluster image's archive at the bundle's URL."
[ "$(sha256sum <"$2")" = "$1  -" ] || fail "the layer sha256:$1 does not match its hash" "unpack the cluster image's archive there again."
