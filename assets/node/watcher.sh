#!/bin/sh
# Follows the cluster's nodes, and keeps this one's pod routes and list of control planes current.
#
# Pod traffic between nodes goes through one VXLAN device. Each node's end has the first address of its pod range and
# a MAC address taken from its Node's uid, so nothing needs to be published or learnt.
set -eu
export LC_ALL=C
# shellcheck source=/dev/null
. /etc/kubernetes/bootstrap/node.env
DEVICE=garboard0
KNOWN=/run/garboard/nodes
APPROVER=/run/garboard/approver.pid
SEEN=/var/lib/garboard/seen-control-planes
CNI_CONFIG=/etc/cni/net.d/00-garboard.conflist
FIELDS='{.type}|{.object.metadata.name}|{.object.metadata.uid}|{.object.spec.podCIDRs[*]}|'
FIELDS=$FIELDS'{.object.status.addresses[?(@.type=="InternalIP")].address}|{.object.metadata.labels}{"\n"}'
LIST_FIELDS=$(printf '%s' "$FIELDS" | sed 's/{.type}//; s/\.object//g')

# With two IP families, every list of ranges has one of each, in the same order.
POD_RANGES=$(echo "${POD_RANGE:?}" | tr , ' ')
SERVICE_RANGES=$(echo "${SERVICE_RANGE:?}" | tr , ' ')
case $NODE_ADDRESS in
  *:*) OVERHEAD=70 ;;
  *) OVERHEAD=50 ;;
esac

nodes() { kubectl --kubeconfig /etc/kubernetes/kubelet.conf --cache-dir /run/garboard/kubectl get nodes "$@"; }
mac_of() { echo "${1##*-}" | sed 's/^../02/; s/../&:/g; s/:$//'; }

# family RANGE: sets what depends on its IP family.
family() {
  case $1 in
    *:*) FAMILY=-6 IPTABLES=ip6tables BITS=128 NODAD=nodad ;;
    *) FAMILY=-4 IPTABLES=iptables BITS=32 NODAD= ;;
  esac
}

# set_up_firewall PODS SERVICES
# A service address that kube-proxy has not translated is refused, so that an early pod tries again at once.
set_up_firewall() {
  family "$1"
  "$IPTABLES-restore" --wait --noflush <<END
*filter
:GARBOARD-FORWARD - [0:0]
-A GARBOARD-FORWARD -s $1 -d $2 -j REJECT
-A GARBOARD-FORWARD -s $1 -j ACCEPT
-A GARBOARD-FORWARD -d $1 -j ACCEPT
COMMIT
*nat
:GARBOARD-MASQUERADE - [0:0]
-A GARBOARD-MASQUERADE -s $1 ! -d $1 -j MASQUERADE --random-fully
COMMIT
END
  $IPTABLES --wait -t nat -C POSTROUTING -j GARBOARD-MASQUERADE 2>/dev/null ||
    $IPTABLES --wait -t nat -A POSTROUTING -j GARBOARD-MASQUERADE
  place=$(place_in_forward)
  [ -n "$place" ] || return 0
  # A jump that is there already comes after that place, so deleting it moves no rule before it.
  $IPTABLES --wait -D FORWARD -j GARBOARD-FORWARD 2>/dev/null || true
  if [ "$place" = end ]; then $IPTABLES --wait -A FORWARD -j GARBOARD-FORWARD; else $IPTABLES --wait -I FORWARD "$place" -j GARBOARD-FORWARD; fi
}

# Prints where FORWARD needs a jump to our chain, if it has none that packets reach. That is before the first rule that
# refuses everything, and else at the end, so that the host's more specific rules keep applying to pods.
place_in_forward() {
  $IPTABLES --wait -S 2>/dev/null | awk '
    function refuses(target, depth,    i) {
      if (target == "REJECT" || target == "DROP") return 1
      for (i = 1; depth < 9 && i <= count[target] && always[target, i] !~ /^(RETURN|ACCEPT)$/; i++)
        if (refuses(always[target, i], depth + 1)) return 1
      return 0
    }
    $1 == "-A" { sub(/ -m comment --comment ("[^"]*"|[^ ]*)/, ""); at = ++count[$2]; if ($3 == "-j" || $3 == "-g") always[$2, at] = $4 }
    END {
      for (n = 1; n <= count["FORWARD"]; n++) {
        if (always["FORWARD", n] == "GARBOARD-FORWARD") exit
        if (refuses(always["FORWARD", n], 0)) { print n; exit }
      }
      print "end"
    }'
}

set_up_firewalls() {
  set_up_firewall "${POD_RANGES% *}" "${SERVICE_RANGES% *}"
  [ "$POD_RANGES" = "$POD_RANGE" ] || set_up_firewall "${POD_RANGES#* }" "${SERVICE_RANGES#* }"
}

# A firewall that is reloaded or added to would otherwise cut the pods off until the next listing.
guard_firewalls() {
  while sleep 10; do
    for range in $POD_RANGES; do
      family "$range"
      [ -z "$(place_in_forward)" ] || set_up_firewalls || true
    done
  done
}

set_up_device() {
  uplink=$(ip -o address show to "$NODE_ADDRESS" | awk '{ print $2; exit }')
  [ -n "$uplink" ] || { echo "no interface has the address $NODE_ADDRESS" >&2; exit 1; }
  MTU=${POD_MTU:-$(($(cat "/sys/class/net/$uplink/mtu") - OVERHEAD))}
  [ -e /sys/class/net/$DEVICE ] ||
    ip link add $DEVICE address 02:00:00:00:00:01 type vxlan id 1 local "$NODE_ADDRESS" dstport 8472 nolearning
  # Nothing that comes through the tunnel may pose as the host's router.
  [ ! -w /proc/sys/net/ipv6/conf/$DEVICE/accept_ra ] || echo 0 >/proc/sys/net/ipv6/conf/$DEVICE/accept_ra
  ip link set $DEVICE mtu "$MTU" up
  [ ! -e /sys/class/net/cni0 ] || ip link set cni0 mtu "$MTU"
  set_up_firewalls
}

# A host with no default route would refuse to send to a service address, before kube-proxy could translate it.
# The protocol number marks the route as ours. Arguments: the range, and the node's address of that family.
route_services() {
  family "$1"
  [ -z "$(ip $FAMILY route show default)" ] || return 0
  uplink=$(ip -o address show to "$2" | awk '{ print $2; exit }')
  ip route replace "$1" dev "$uplink" src "$2" proto 77
}

# configure_self UID RANGES
configure_self() {
  [ "$(cat /sys/class/net/$DEVICE/address)" = "$(mac_of "$1")" ] || {
    ip link set $DEVICE address "$(mac_of "$1")"
    # That emptied the neighbour table.
    for file in "$KNOWN"/*; do
      [ -f "$file" ] || continue
      IFS='|' read -r peer_uid peer_range peer_address _ <"$file"
      [ "${file##*/}" = "$NODE_NAME" ] || [ -z "$peer_range" ] || add_peer "$peer_uid" "$peer_range" "$peer_address"
    done
  }
  subnets=
  for own in $2; do
    family "$own"
    subnets="${subnets:+$subnets, }[{\"subnet\": \"$own\"}]"
    ! ip -o address show dev $DEVICE | grep -qF " ${own%/*}/" || continue
    ip $FAMILY address flush dev $DEVICE scope global
    ip address add "${own%/*}/$BITS" dev $DEVICE $NODAD
  done
  mkdir -p ${CNI_CONFIG%/*}
  cat >$CNI_CONFIG.new <<END
{
  "cniVersion": "1.0.0",
  "name": "garboard",
  "plugins": [
    {
      "type": "bridge", "bridge": "cni0", "mtu": $MTU, "isDefaultGateway": true, "hairpinMode": true, "forceAddress": true,
      "ipam": {"type": "host-local", "ranges": [$subnets], "dataDir": "/run/garboard/addresses"}
    },
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
END
  if cmp -s $CNI_CONFIG.new $CNI_CONFIG; then rm $CNI_CONFIG.new; else mv $CNI_CONFIG.new $CNI_CONFIG; fi
}

# add_peer UID RANGES ADDRESS
add_peer() {
  mac=$(mac_of "$1")
  bridge fdb replace "$mac" dev $DEVICE dst "$3" self permanent || return 1
  for theirs in $2; do
    ip neighbour replace "${theirs%/*}" lladdr "$mac" dev $DEVICE nud permanent &&
      ip route replace "$theirs" via "${theirs%/*}" dev $DEVICE onlink || return 1
  done
}

forget() {
  [ -f "$KNOWN/$1" ] || return 0
  IFS='|' read -r old_uid old_range _ <"$KNOWN/$1"
  rm "$KNOWN/$1"
  [ "$NETWORK_PLUGIN" = vxlan ] && [ -n "$old_range" ] && [ "$1" != "$NODE_NAME" ] || return 0
  bridge fdb delete "$(mac_of "$old_uid")" dev $DEVICE 2>/dev/null || true
  for freed in $old_range; do
    # It may already have gone to another node.
    ! grep -qs "[| ]${freed}[| ]" "$KNOWN"/* || continue
    ip route delete "$freed" dev $DEVICE 2>/dev/null || true
    ip neighbour delete "${freed%/*}" dev $DEVICE 2>/dev/null || true
  done
}

# A kubelet may not give its own Node the control-plane label, so a worker cannot make itself a backend.
list_control_planes() {
  cat "$KNOWN"/* 2>/dev/null | awk -F'|' '$4 == "control-plane" && $3 ~ /^[0-9a-f.:]+$/ { print $3 }' >$SEEN.new
  mv $SEEN.new $SEEN
  sh /opt/garboard/scripts/backends.sh reload
}

# Only a cluster with enrolled workers pays for it.
start_approver() {
  ! { read -r approver <$APPROVER && kill -0 "$approver"; } 2>/dev/null || return 0
  sh /opt/garboard/scripts/approver.sh </dev/null &
  echo $! >$APPROVER
}

# update NAME UID RANGES ADDRESS LABELS: costs no process unless something has changed.
update() {
  case $5 in *'"node-role.kubernetes.io/control-plane"'*) role=control-plane ;; *) role=worker ;; esac
  case $NODE_ROLE$role$5 in control-planeworker*'"garboard/enrolled"'*) start_approver ;; esac
  was=
  [ ! -f "$KNOWN/$1" ] || read -r was <"$KNOWN/$1"
  [ "$was" != "$2|$3|$4|$role" ] || return 0
  [ "${was%|*}" = "$2|$3|$4" ] || forget "$1"
  if [ "$NETWORK_PLUGIN" = vxlan ] && [ -n "$3" ] && [ -n "$4" ]; then
    if [ "$1" = "$NODE_NAME" ]; then
      configure_self "$2" "$3"
    elif ! add_peer "$2" "$3" "$4"; then
      echo "cannot route to the pods of $1" >&2
      return 0
    fi
  fi
  echo "$2|$3|$4|$role" >"$KNOWN/$1"
  [ "$role" != control-plane ] && [ "${was##*|}" != control-plane ] || planes_changed=yes
}

# follow LISTING: acts on lines in the form of FIELDS. A listing is acted on whole, a watch line by line.
follow() {
  while IFS='|' read -r event name uid range addresses labels; do
    # When a watch breaks, kubectl prints the error as an event without a Node.
    [ -n "$name" ] || continue
    if [ "$event" = DELETED ]; then
      forget "$name"
      planes_changed=yes
    else
      update "$name" "$uid" "$range" "${addresses%% *}" "$labels"
    fi
    [ "$1" = listing ] || [ -z "${planes_changed:-}" ] || { list_control_planes; planes_changed=; }
  done
}

# Every entry is set afresh at each start, which repairs whatever was removed by hand.
mkdir -p $KNOWN
rm -f $APPROVER
for file in "$KNOWN"/*; do [ ! -f "$file" ] || sed -i 's/|[a-z-]*$/|stale/' "$file"; done
trap 'rm -f $CNI_CONFIG.new $SEEN.new' EXIT
[ "$NETWORK_PLUGIN" != vxlan ] || guard_firewalls &

while :; do
  [ "$NETWORK_PLUGIN" != vxlan ] || set_up_device
  route_services "${SERVICE_RANGES% *}" "$NODE_ADDRESS"
  [ -z "${SECOND_ADDRESS:-}" ] || route_services "${SERVICE_RANGES#* }" "$SECOND_ADDRESS"
  if ! nodes --request-timeout 60s --output "jsonpath={range .items[*]}$LIST_FIELDS{end}" \
    >/run/garboard/listing; then
    sleep 1
    continue
  fi
  # Nodes that went while we were not watching.
  for gone in $(find $KNOWN -type f -printf '%f\n' | awk -F'|' 'FILENAME != "-" { there[$2]; next } !($0 in there)' /run/garboard/listing -); do
    forget "$gone"
  done
  follow listing </run/garboard/listing
  list_control_planes
  planes_changed=
  nodes --watch --output-watch-events --request-timeout 5m --output "jsonpath=$FIELDS" | follow watch
  sleep 1
done
