#!/bin/sh
# Has NetworkManager, systemd-networkd and udev read garboard's files, without a restart. "undo" removes the files first.
set -eu
export LC_ALL=C
NETWORK_MANAGER=/etc/NetworkManager/conf.d/garboard.conf
UNMANAGED=/etc/systemd/network/00-garboard.network
OFFLOAD=/etc/systemd/network/00-garboard.link
LOADED=/run/garboard/networkd-loaded
ROUTES=/run/garboard/routes

# could_match WORDS PATTERNS: whether the value of a key in [Match] could fit one of the words.
could_match() (
  set -f
  case $2 in '!*') return 1 ;; '' | '!'*) return 0 ;; esac
  for pattern in $2; do
    # shellcheck disable=SC2254
    for word in $1; do case $word in $pattern) return 0 ;; esac; done
  done
  return 1
)

# Whether a .network file could take a pod network's device. A key that is given twice has the patterns of both.
is_catch_all() {
  values() { sed -n "/^ *\[Match\]/,/^ *\[/s/^ *$2 *= *//p" "$1" | paste -sd ' ' -; }
  [ -z "$(values "$1" '\(MACAddress\|PermanentMACAddress\|Path\)' | sed '/^!/d')" ] &&
    could_match 'garboard0 cni0 veth0123abcd cali0123456789a vxlan.calico flannel.1 lxc0123456789ab cilium_host' "$(values "$1" Name)" &&
    could_match 'ether bridge vxlan' "$(values "$1" Type)" &&
    could_match 'veth bridge vxlan' "$(values "$1" Kind)" &&
    could_match 'veth bridge vxlan' "$(values "$1" Driver)"
}

# A reload reconfigures every device whose file is newer, and netplan writes its files anew at each daemon-reload. So it is
# done only where a device would otherwise be taken.
reload_networkd() {
  systemctl is-active --quiet systemd-networkd || return 0
  for network in /etc/systemd/network/*.network /run/systemd/network/*.network; do
    if [ -f "$network" ] && [ "$network" != $UNMANAGED ] && is_catch_all "$network"; then
      networkctl reload
      return 0
    fi
  done
}

# Flag 1 is its configuration alone. A full reload would also write resolv.conf again.
reload_network_manager() {
  systemctl is-active --quiet NetworkManager || return 0
  # It sets the name that DHCP gives through hostnamed, which refuses once it has read the node's own in /etc/hostname.
  systemctl try-restart systemd-hostnamed || true
  taken=$(nmcli --get-values DEVICE,STATE device | awk -F: '/^(cali|lxc|veth)/ && $2 ~ /^(dis)?connect/ && !/externally/ { print $1 }')
  for device in $taken; do save_routes "$device"; done
  busctl call org.freedesktop.NetworkManager /org/freedesktop/NetworkManager org.freedesktop.NetworkManager Reload u 1
  [ -n "$taken" ] || return 0
  # It sets a device down as it lets go of it, which would cut off a running pod.
  sleep 1
  for device in $taken; do bring_back "$device"; done
}

save_routes() {
  mkdir -p $ROUTES
  for family in -4 -6; do ip $family route save dev "$1" >"$ROUTES/$1$family" || true; done
}

# The pod may be gone by now.
bring_back() {
  if [ -z "$(ip link show up dev "$1")" ] && ip link set dev "$1" up; then
    for family in -4 -6; do ip $family route restore <"$ROUTES/$1$family" || true; done
  fi
  rm -f "$ROUTES/$1-4" "$ROUTES/$1-6"
} 2>/dev/null

case $1 in
  apply)
    reload_network_manager
    if [ -f $UNMANAGED ] && ! cmp -s $UNMANAGED $LOADED; then
      reload_networkd
      install -D -m 644 $UNMANAGED $LOADED
    fi
    if [ -f $OFFLOAD ] && [ -S /run/udev/control ]; then
      udevadm control --reload
      [ ! -e /sys/class/net/garboard0 ] || udevadm trigger --action=add /sys/class/net/garboard0
    fi
    ;;
  undo)
    # A service that does not answer must not keep a host from being reset. It reads its files when it next starts.
    rm -f $NETWORK_MANAGER $UNMANAGED
    reload_network_manager || true
    reload_networkd || true
    ;;
esac
