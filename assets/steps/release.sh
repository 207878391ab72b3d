# shellcheck shell=sh
# Lets go of what the cluster image no longer has. Each argument is the name of a layer that a recipe had added, or the
# digest of a layer in the registry.
lock files

# Images share blobs, so a file goes only if no other image lists it. The list goes last.
unseed() {
  [ -f "$REGISTRY/seeds/$1" ] || return 0
  # Without its first line, it no longer counts as served.
  sed -i '1s/^[^ ]*/gone/' "$REGISTRY/seeds/$1"
  find "$REGISTRY/seeds" -type f ! -name "$1" -exec cat {} + |
    awk 'FILENAME == "-" { kept[$0]; next } FNR > 1 && !($0 in kept)' - "$REGISTRY/seeds/$1" |
    (cd "$REGISTRY" && xargs -r rm -f)
  (cd "$REGISTRY" && sed '1d; s|/[^/]*$||' "seeds/$1" | sort -ru | xargs -r rmdir -p 2>/dev/null) || true
  rm "$REGISTRY/seeds/$1"
}

for name; do
  case $name in
    sha256:*) unseed "${name#sha256:}" ;;
    app-*)
      [ -f "$STATE/containers/$name.digest" ] || continue
      read -r image _ <"$STATE/containers/$name.digest"
      # Pods may still use it, so it is left for the kubelet to clean away.
      ctr -n k8s.io images label "$image" io.cri-containerd.pinned= >/dev/null 2>&1 || true
      rm "$STATE/containers/$name.digest"
      ;;
    *)
      layer=$STATE/layers/$name
      [ -f "$layer.list" ] || continue
      rm -f "$layer.digest" "$layer.stat"
      # shellcheck disable=SC2094
      while read -r path; do release_path "$path" "$layer.list"; done <"$layer.list"
      rm "$layer.list"
      ;;
  esac
done
