# shellcheck shell=sh
# uses: kubeadm
# uses: components
# Moves a running node to the staged settings, one component at a time. One that does not come back healthy returns
# to its earlier settings. Arguments: "kubelet" or "control-plane", the node's address, the API port.
lock kubeadm
ADDRESS=$2 API_PORT=$3
# The way back must be taken even if the connection is lost.
trap '' PIPE
good=$STATE/good
mkdir -p "$good"
hint="it is back on its earlier settings, and no further node was touched. Correct the cluster file and apply again."

# The member list counts only at a member's first start.
essence() { sed '/--initial-cluster=/d' "$1" 2>/dev/null; }

# $good holds the settings to go back to from before a change until its end, however often the change is interrupted.
switch_component() {
  new=$STAGE/kubernetes/manifests/$1.yaml live=$MANIFESTS/$1.yaml
  note_starts "$1"
  if [ "$(essence "$new")" != "$(essence "$live")" ]; then
    [ -f "$good/$1.yaml" ] || [ ! -f "$live" ] || put "$live" "$good/$1.yaml" 600
    install_rendered "$new" "$live"
    fresh=1
  elif [ -f "$good/$1.yaml" ]; then
    fresh=0
  else
    put "$live" "$STATE/rendered/$1.yaml" 600
    return 0
  fi
  if ! await "$1" $fresh; then
    cause=$trouble
    [ -f "$good/$1.yaml" ] || fail "$cause"
    note_starts "$1"
    install_rendered "$good/$1.yaml" "$live"
    rm "$good/$1.yaml"
    await "$1" 0 || fail "$cause, and its earlier settings did not bring it back" "no further node was touched."
    fail "$cause" "$hint"
  fi
  rm -f "$good/$1.yaml"
}

switch_kubelet() {
  if [ ! -d "$good/kubelet" ] && [ -f "$STATE/rendered/config.yaml" ]; then
    mkdir -p "$good/draft"
    cp "$STATE/rendered/config.yaml" "$good/draft"
    cp /var/lib/kubelet/kubeadm-flags.env "$good/draft" || true
    mv "$good/draft" "$good/kubelet"
  fi
  install_kubelet_settings "$STAGE/kubelet"
  if ! restart_kubelet; then
    quote_unit kubelet
    [ -d "$good/kubelet" ] || fail "the kubelet did not start"
    install_kubelet_settings "$good/kubelet"
    rm -rf "$good/kubelet"
    restart_kubelet || fail "the kubelet did not start, with its new settings or its earlier ones"
    fail "the kubelet did not start" "$hint"
  fi
  rm -rf "$good/kubelet"
}

dirty "$1"
if [ "$1" = kubelet ]; then
  switch_kubelet
else
  for name in etcd kube-apiserver kube-controller-manager kube-scheduler; do switch_component $name; done
fi
clean "$1"
