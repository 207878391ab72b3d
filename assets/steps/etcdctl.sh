# shellcheck shell=sh
# For scripts that talk to etcd: this host's own member, the etcd hosts, or the external cluster.

is_external() { [ -f "$CONFIG/etcd-endpoints" ]; }

# A control plane with a list of etcd hosts has a member only while etcd moves.
has_member() {
  ! is_external && { [ ! -f "$CONFIG/etcd-servers" ] || [ -f "$STATE/rendered/etcd.yaml" ] || [ -f "$MANIFESTS/etcd.yaml" ]; }
}

# own_url PORT
own_url() {
  own_address=
  while IFS='=' read -r setting value; do [ "$setting" != NODE_ADDRESS ] || own_address=$value; done <"$CONFIG/node.env"
  case $own_address in *:*) echo "https://[$own_address]:$1" ;; *) echo "https://$own_address:$1" ;; esac
}

client_urls() { if has_member; then own_url 2379; else cat "$CONFIG/etcd-servers"; fi; }

etcd_client() {
  if ! is_external; then
    set -- --endpoints "${ENDPOINT:-$(client_urls)}" --cacert "$PKI/etcd/ca.crt" \
      --cert "$PKI/etcd/healthcheck-client.crt" --key "$PKI/etcd/healthcheck-client.key" "$@"
  else
    set -- --endpoints "${ENDPOINT:-$(cat "$CONFIG/etcd-endpoints")}" --cacert "$PKI/external-etcd/ca.crt" \
      --cert "$PKI/external-etcd/client.crt" --key "$PKI/external-etcd/client.key" "$@"
  fi
  etcdctl --dial-timeout 2s --command-timeout 3s "$@"
}

# If this host's member leads, it hands that to a healthy one. Otherwise writes would wait for an election once it stops.
hand_over_lead() {
  has_member || return 0
  etcd_client endpoint status -w fields 2>/dev/null |
    awk '$1 == "\"MemberID\"" { own = "id" $3 } $1 == "\"Leader\"" { leader = "id" $3 } END { exit !(own && own == leader) }' || return 0
  successor=$(survey fully 2>/dev/null | own=$(own_url 2379) awk -F ', ' '
    /^member .*, false$/ && $5 != ENVIRON["own"] { id["healthy " $5] = substr($1, 8) }
    $0 in id { print id[$0]; exit }')
  [ -z "$successor" ] || etcd_client move-leader "$successor" >&2 || true
}

# survey [quickly]: prints the members, and unless quickly, which are healthy. The list needs a quorum.
# shellcheck disable=SC2120
survey() {
  listed=$(etcd_client member list) || return 1
  echo "$listed" | sed 's/^/member /'
  [ "${1:-}" != quickly ] || return 0
  etcd_client endpoint health --cluster 2>&1 | sed -n 's/^\(https:[^ ]*\) is healthy.*/healthy \1/p'
}
