# shellcheck shell=sh
# Probes ports between hosts, with only what a bare system has. The first argument says what to do:
#   listen PROTOCOL/ADDRESS:PORT...   listens for at most two minutes, unless something else does
#   dial SECONDS NAME PROTOCOL/ADDRESS/PORT...   prints each with its source address and its outcome
#   look [SECONDS COUNT]              prints the TCP ports that it listens on, and how many packets garboard0 has dropped,
#                                     after waiting for that to exceed COUNT
#   stop SECONDS NAME...              waits for a datagram from each, prints whose came, looks, and stops listening
UNIT=garboard-ports
HEARD=/run/$UNIT/heard

# bound PROTOCOL: prints the ports, in hexadecimal.
bound() { cat "/proc/net/$1" "/proc/net/${1}6" 2>/dev/null | awk '$4 == "0A" || $4 == "07" { sub(/.*:/, "", $2); print $2 }'; }
is_bound() { bound "$1" | grep -qx "$(printf %04X "${2##*:}")"; }

stop_listening() { systemctl stop $UNIT-tcp $UNIT-udp 2>/dev/null || true; }

# listen PROTOCOL PROPERTY ARGUMENTS...
listen() {
  unit=$UNIT-$1 property=$2
  shift 2
  systemd-run --quiet --collect --unit "$unit" -p RuntimeMaxSec=120 -p "$property" systemd-socket-activate "$@"
}

# dial SECONDS NAME PROTOCOL ADDRESS PORT SOURCE
# A datagram is a VXLAN packet for the built-in network, with a frame of the EtherType for experiments, which no kernel
# takes. So a node whose port belongs to garboard0 counts it as dropped, and a listener reads the name in it.
dial() {
  # shellcheck disable=SC2016
  if said=$(timeout "$1" bash -c 'exec 3<>"/dev/$1/$2/$3" || exit
    [ "$1" = tcp ] || for _ in 1 2 3; do
      printf "\x08\0\0\0\0\0\x01\0\xff\xff\xff\xff\xff\xff\x02\0\0\0\0\x02\x88\xb5%64s" "<$0>" >&3
    done; true' "$2" "$3" "$4" "$5" 2>&1 </dev/null); then
    outcome=open
  else
    case $?$said in
      124*) outcome="no answer" ;;
      *refused*) outcome=refused ;;
      *) outcome=$(printf '%s\n' "$said" | sed -n '1s/.*: //p') ;;
    esac
  fi
  echo "$3/$4/$5 $6 $outcome"
}

dropped() { awk -F '[: ]+' '{ sub(/^ +/, "") } $1 == "garboard0" { print $5 }' /proc/net/dev; }
has_dropped_more() { [ "$(dropped)" != "$1" ]; }
has_heard() { for name; do grep -aqsF "<$name>" $HEARD || return 1; done; }

look() {
  bound tcp | sed 's/^/tcp /'
  dropped | sed 's/^/dropped /'
}

PAUSE=0.05
action=$1
shift
case $action in
  listen)
    command -v systemd-socket-activate >/dev/null || exit 0
    stop_listening
    streams='' last='' datagrams=''
    for socket; do
      ! is_bound "${socket%%/*}" "$socket" || continue
      case $socket in tcp/*) last=${socket#*/} streams="$streams --listen=$last" ;; *) datagrams=${socket#*/} ;; esac
    done
    set -f
    # The kernel completes a connection that nobody accepts.
    # shellcheck disable=SC2086
    [ -z "$last" ] || listen tcp StandardError=null $streams sleep 120
    [ -z "$datagrams" ] || listen udp RuntimeDirectory=$UNIT --datagram --inetd "--listen=$datagrams" dd bs=512 of=$HEARD
    [ -z "$last" ] || within 5 is_bound tcp "$last" || true
    [ -z "$datagrams" ] || within 5 is_bound udp "$datagrams" || true
    ;;
  dial)
    command -v bash >/dev/null || exit 0
    seconds=$1 name=$2
    shift 2
    routed=
    for target; do
      rest=${target#*/}
      [ "$routed" = "${rest%/*}" ] || from=$(ip route get "${rest%/*}" 2>/dev/null | sed -n 's/.* src \([^ ]*\).*/\1/p')
      routed=${rest%/*}
      dial "$seconds" "$name" "${target%%/*}" "$routed" "${rest#*/}" "${from:--}" &
    done
    wait
    ;;
  look)
    [ $# = 0 ] || within "$1" has_dropped_more "$2" || true
    look
    ;;
  stop)
    seconds=$1
    shift
    if [ -d "${HEARD%/*}" ]; then
      within "$seconds" has_heard "$@" || true
      for name; do if has_heard "$name"; then echo "heard $name"; elif [ -d "${HEARD%/*}" ]; then echo "missed $name"; fi; done
    fi
    look
    stop_listening
    ;;
esac
