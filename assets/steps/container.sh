# shellcheck shell=sh
# Imports a container image from standard input. Arguments: the layer's name, the reference, the manifest's digest, and
# "stage" for one that is imported ahead of the node's update.
lock "layer-$1"
[ ! -f "$STATE/containers/$1.digest" ] || cut -d' ' -f1 "$STATE/containers/$1.digest" >>"$STATE/superseded"
rm -f "$STATE/containers/$1.digest"
# An adopted node's ctr may be too old for --local, and then always imports locally.
has_local=/run/garboard-ctr.$(stat -Lc %i.%Y "$(command -v ctr)")
[ -e "$has_local" ] || ! ctr images import --help | grep -q -e --local || : >"$has_local"
locally=$([ ! -e "$has_local" ] || echo --local)
# The archive has one architecture's blobs. Left to itself, ctr also wants those for 386 on amd64, and for arm on arm64.
case $(uname -m) in aarch64) platform=linux/arm64 ;; *) platform=linux/amd64 ;; esac
said=$(briefly ctr -n k8s.io images import ${locally:+--local} --platform $platform -) || fail "containerd could not import $2"
# containerd checks each blob against its digest, which leaves the manifest's own to check here.
case $said in
  *"$2 ($3)"*) ;;
  *) ctr -n k8s.io images list | awk '{ print $1, $3 }' | grep -qxF "$2 $3" || fail "$2 arrived damaged" "" 75 ;;
esac
# A host without a registry cannot get back an image that the kubelet's garbage collection removes.
briefly ctr -n k8s.io images label "$2" io.cri-containerd.pinned=pinned >/dev/null
# Left unflushed, all images would be written at once later, and hold etcd up.
[ "${4:-}" != stage ] || sync -f /var/lib/containerd
echo "$2 $3" >"$STATE/containers/$1.digest"
