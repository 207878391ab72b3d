# shellcheck shell=sh
# For scripts that talk to etcd: this control plane's own member, or the external cluster.

is_stacked() { [ ! -f "$CONFIG/etcd-endpoints" ]; }

# own_url PORT
own_url() {
  own_address=$(sed -n 's/^NODE_ADDRESS=//p' "$CONFIG/node.env")
  case $own_address in *:*) echo "https://[$own_address]:$1" ;; *) echo "https://$own_address:$1" ;; esac
}

etcd_client() {
  if is_stacked; then
    set -- --endpoints "${ENDPOINT:-$(own_url 2379)}" --cacert "$PKI/etcd/ca.crt" \
      --cert "$PKI/etcd/healthcheck-client.crt" --key "$PKI/etcd/healthcheck-client.key" "$@"
  else
    set -- --endpoints "${ENDPOINT:-$(cat "$CONFIG/etcd-endpoints")}" --cacert "$PKI/external-etcd/ca.crt" \
      --cert "$PKI/external-etcd/client.crt" --key "$PKI/external-etcd/client.key" "$@"
  fi
  etcdctl --dial-timeout 2s --command-timeout 3s "$@"
}

# survey [quickly]: prints the members, and unless quickly, which are healthy. The list needs a quorum.
# shellcheck disable=SC2120
survey() {
  listed=$(etcd_client member list) || return 1
  echo "$listed" | sed 's/^/member /'
  [ "${1:-}" != quickly ] || return 0
  etcd_client endpoint health --cluster 2>&1 | sed -n 's/^\(https:[^ ]*\) is healthy.*/healthy \1/p'
}
