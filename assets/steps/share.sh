# shellcheck shell=sh
# Lets other nodes fetch layers from this one's sshd, with a key that can do nothing else, or ends that.
# Arguments: "close"; or "open", the text of node/relay.sh, the public key, and the addresses that may use it.
# On opening, it prints the user, the port and the host keys.
lock relay
close_relay
[ "$1" = open ] || exit 0

user=${SUDO_USER:-root}
settings=$(sshd -T -C "user=$user,host=${4%%,*},addr=${4%%,*}") || fail "sshd does not tell its settings"
setting() { printf '%s\n' "$settings" | sed -n "s/^$1 //p"; }
[ "$(setting pubkeyauthentication)" = yes ] || fail "sshd takes no keys"

# sshd usually reads a second file, which nobody uses.
keys=$(setting authorizedkeysfile)
keys=${keys##* }
home=$(getent passwd "$user" | cut -d: -f6)
case $keys in
  none) fail "sshd reads no file of keys" ;;
  %h/*) keys=$home${keys#%h} ;;
  /*) ;;
  *) keys=$home/$keys ;;
esac
case $keys in *%u*) keys=${keys%%\%u*}$user${keys#*%u} ;; esac
case $keys in *%*) fail "sshd's AuthorizedKeysFile is of an unknown form" ;; esac
[ -d "${keys%/*}" ] || { [ -d "$home" ] && [ "${keys%/*/*}" = "$home" ]; } || fail "there is no folder for $keys"

achieved sharing
mkdir -p "$RELAY"
install -d -o "$user" -m 700 "$RELAY/layers"
printf '%s' "$2" >"$RELAY/relay.sh"
systemd-run --quiet --collect --unit garboard-relay /bin/sh "$RELAY/relay.sh" watch
# It expires by itself, in case the power fails first.
limits="restrict,from=\"$4\",expiry-time=\"$(date -d '2 hours' +%Y%m%d%H%M)\",command=\"/bin/sh $RELAY/relay.sh serve\""
sh "$RELAY/relay.sh" open "$(readlink -m -- "$keys")" "$user" "$limits $3"

printf '%s\n' "$user" "${CONNECTION##* }"
setting hostkey | while read -r key; do cut -d' ' -f1,2 "$key.pub" 2>/dev/null || true; done
