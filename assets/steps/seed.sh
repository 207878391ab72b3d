# shellcheck shell=sh
# Puts a container image from standard input into the registry's storage, where a running registry finds it at once.
# Arguments: the layer's digest, the digest of the image's top manifest, its repository, and its tag if it has one.
name=${1#sha256:} top=$2 repository=docker/registry/v2/repositories/$3 tag=${4:-}
lock "seed-$name"
install -d -o nobody -m 500 "$REGISTRY"
work=$REGISTRY/incoming-$name
remove_tree "$work"
mkdir -p "$work" "$REGISTRY/seeds"
trap 'remove_tree "$work"' EXIT
receive "$1" cat "$work" "the image $3"

# link FOLDER DIGEST
link() {
  mkdir -p "$REGISTRY/$1"
  printf %s "$2" >"$work/link"
  mv "$work/link" "$REGISTRY/$1/link"
  echo "$1/link"
}

# Its first line names the link whose content shows that the image is still the one that is served.
served=$repository/_manifests/revisions/sha256/${top#sha256:}
[ -z "$tag" ] || served=$repository/_manifests/tags/$tag/current
{
  echo "$top $served/link"
  find "$work/root" -type f | sed -n 's|.*/root/blobs/sha256/\([0-9a-f]\{64\}\)$|\1|p' | while read -r hex; do
    folder=docker/registry/v2/blobs/sha256/$(printf %.2s "$hex")/$hex
    mkdir -p "$REGISTRY/$folder"
    chmod 644 "$work/root/blobs/sha256/$hex"
    mv -T "$work/root/blobs/sha256/$hex" "$REGISTRY/$folder/data"
    echo "$folder/data"
    link "$repository/_layers/sha256/$hex" "sha256:$hex"
    link "$repository/_manifests/revisions/sha256/$hex" "sha256:$hex"
  done
} >"$work/list"
link "$served" "$top" >>"$work/list"
(cd "$REGISTRY" && sed 1d "$work/list" | xargs sync "$PER_FILE" "$work/list")
mv "$work/list" "$REGISTRY/seeds/$name"
