# shellcheck shell=sh
# Goes before a script whose layer does not come from garboard, and puts that layer on standard input.

# Status 69 has garboard send the layer after all.
unavailable() { fail "$1" "" 69; }

# fetch NAME SIZE USER ADDRESS PORT OWN_ADDRESS KEY HOST_KEYS
fetch() (
  secrets=$(mktemp -d /run/garboard-fetch.XXXXXX)
  trap 'rm -df "$secrets/key" "$secrets/known" "$secrets"' EXIT
  (umask 077 && printf '%s\n' "$7" >"$secrets/key")
  while read -r host_key; do echo "peer $host_key"; done >"$secrets/known" <<END
$8
END
  # One login serves the layers that follow, if they have the same key.
  socket=/run/garboard-peer.$(printf %.16s "$(sha256sum <"$secrets/key")")
  ssh -nT -F /dev/null -l "$3" -p "$5" -b "$6" -i "$secrets/key" -o IdentitiesOnly=yes -o IdentityAgent=none \
    -o BatchMode=yes -o StrictHostKeyChecking=yes -o HostKeyAlias=peer -o CheckHostIP=no -o UpdateHostKeys=no \
    -o UserKnownHostsFile="$secrets/known" -o GlobalKnownHostsFile=/dev/null -o LogLevel=ERROR \
    -o ConnectTimeout=5 -o ServerAliveInterval=5 -o ControlMaster=auto -o ControlPersist=10 -S "$socket" \
    -c aes128-gcm@openssh.com,aes256-gcm@openssh.com,aes128-ctr,aes256-ctr,chacha20-poly1305@openssh.com \
    -- "$4" "$1" 7>&- | {
    while read -r line && [ "$line" != garboard-layer ]; do :; done
    dd bs=256K count="$2" iflag=count_bytes,fullblock status=none
  }
)

# obtain DIGEST [SIZE and the rest of fetch's arguments]: without them, this node holds it itself.
obtain() {
  wanted=$1
  shift
  if [ $# = 0 ]; then
    [ -f "$RELAY/layers/${wanted#sha256:}" ] || unavailable "the layer is no longer held here"
    exec <"$RELAY/layers/${wanted#sha256:}"
  else
    # With no name, the file goes when this script does, however that ends.
    fetched=$(mktemp "$STATE/fetched.XXXXXX") || unavailable "there is no room for the layer"
    # shellcheck disable=SC2094
    exec 3>"$fetched" 4<"$fetched" <"$fetched"
    rm "$fetched"
    fetch "${wanted#sha256:}" "$@" >&3 || true
    # Nothing from another node is unpacked before it is known to be right.
    has_digest "$wanted" <&4 || unavailable "the layer did not arrive whole"
    exec 3>&- 4<&-
  fi
  VERIFIED=$wanted
}
