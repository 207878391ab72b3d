# shellcheck shell=sh
# For scripts that run kubeadm.
STAGE=$STATE/stage

kubeadm() { briefly kubeadm --v="$VERBOSITY" "$@"; }
admin() { briefly kubectl --kubeconfig /etc/kubernetes/super-admin.conf --cache-dir "$STATE/kubectl" "$@"; }

check_config() {
  kubeadm config validate --config "$1" >&2 ||
    fail "kubeadm rejects its configuration" "correct the kubeadm documents in the cluster file."
}

# staged CONFIG PHASE...: runs `kubeadm init` phases with $STAGE in place of the real folders. Nothing that is running sees
# their work until it is installed, and with no systemctl on its PATH kubeadm restarts nothing.
staged() {
  check_config "$1"
  mkdir -p /var/lib/kubelet "$STAGE/kubernetes" "$STAGE/kubelet" "$STAGE/bin"
  ln -sf /usr/local/bin/kubeadm "$STAGE/bin/kubeadm"
  # shellcheck disable=SC2016
  unshare --mount sh -ec '
    stage=$1 verbosity=$2 config=$3
    shift 3
    mount --bind "$stage/kubernetes" /etc/kubernetes
    mount --bind "$stage/kubelet" /var/lib/kubelet
    for phase; do
      PATH=$stage/bin GOGC=400 GOMAXPROCS=1 kubeadm --v="$verbosity" init phase $phase --config "$config"
    done' sh "$STAGE" "$VERBOSITY" "$@" >&2 ||
    fail "kubeadm could not make this node's files" "correct the kubeadm documents in the cluster file."
}

# Only the files that kubeadm reads are copied, and by content: the folder may hold somebody's mounts, and through a
# copied link kubeadm would write to the real files.
new_stage() {
  remove_tree "$STAGE"
  mkdir -p "$STAGE/kubernetes"
  (
    cd /etc/kubernetes
    set --
    for file in ./*.conf bootstrap/*.yaml bootstrap/patches/* pki/*.crt pki/*.key pki/*.pub pki/etcd/*.crt pki/etcd/*.key \
      pki/external-etcd/*; do
      [ ! -f "$file" ] || set -- "$@" "$file"
    done
    [ $# = 0 ] || cp -pL --parents -- "$@" "$STAGE/kubernetes"
  )
}

# install_rendered SOURCE PATH: also keeps a copy, by which later edits are told apart.
install_rendered() {
  put "$1" "$2" 600
  put "$1" "$STATE/rendered/${2##*/}" 600
}
