#!/bin/sh
# Makes this machine a node of the cluster, or brings it up to this bundle. Run it as root, as often as you like.
#
#   --name NAME               the node's name (default: the hostname)
#   --address ADDRESS         the address that other nodes use (default: the one that leads to the control planes)
#   --second-address ADDRESS  with two IP families, its address of the second (default: the one on the same interface)
#   --reset                   leave this machine as it was found, once `garboard bundle expel` has removed the node
#   --force-reset             the same, although it is still a member of etcd
#
# This script only checks the bundle and starts the program in it. In braces, a script that is cut short does nothing.
{
  set -eu
  umask 077
  export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
  unset NODE_OPTIONS
  BUNDLE=$(cd "$(dirname "$0")" && pwd)
  # Not in /tmp, which may be mounted noexec.
  WORK=/var/lib/garboard-bootstrap
  cd "$BUNDLE"

  stop() {
    printf 'error: %s; nothing was changed\n  hint: %s\n' "$1" "$2" >&2
    exit 1
  }
  # shellcheck source=/dev/null
  discard() (. ./common.sh && remove_tree $WORK)
  # unpack DIGEST DECOMPRESSOR...: a layer, into the work folder.
  unpack() {
    layer=blobs/$1
    [ -f "$layer" ] || layer=$WORK/$layer
    [ -f "$layer" ] || refusal=$(sh download.sh "$1" "$layer") ||
      stop "$(echo "$refusal" | head -n 1)" "$(echo "$refusal" | tail -n 1)"
    shift
    "$@" -dc <"$layer" | tar -xf - -C $WORK || stop "Node.js could not be unpacked" "make room in /var/lib."
  }

  for tool in flock gzip sha256sum tar; do
    command -v $tool >/dev/null || stop "this machine lacks $tool" "install the package that has it."
  done
  if [ "# sha256 $(sed '$d' "${0##*/}" | sha256sum)" != "$(tail -n 1 "${0##*/}")  -" ] ||
    ! { echo "@SUMS@  SHA256SUMS" | sha256sum --check --quiet && sha256sum --check --quiet SHA256SUMS; } >&2; then
    stop "this bundle is cut off or damaged" "copy and unpack it again."
  fi
  case " $* " in *" --help "* | *" -h "*) sed -n '2,8s/^# \{0,1\}//p' "${0##*/}" && exit ;; esac
  [ "$(id -u)" = 0 ] || stop "only root can run this" "use sudo."
  exec 6</run
  flock -n 6 || stop "bootstrap.sh is running already" "wait for it."
  discard
  mkdir -p $WORK/blobs || stop "/var/lib cannot be written" "mount it read-write."
  trap discard EXIT
  trap 'exit 130' INT TERM HUP

  read -r _ nodejs compression base <<END
$(grep "^$(uname -m) " runtimes)
END
  [ -n "$nodejs" ] || stop "this machine is $(uname -m), which the bundle is not for" "add it to the image's architectures."
  # A node has the layer already, so it needs no download to be reset.
  node=/opt/garboard/bin/node
  if ! grep -qs "$nodejs" /var/lib/garboard/layers/nodejs.digest || ! $node --version >/dev/null 2>&1; then
    ! findmnt -no OPTIONS -T $WORK | grep -qw noexec || stop "/var/lib is mounted noexec" "mount it without noexec, in /etc/fstab too."
    own=$WORK/opt/garboard node=$WORK$node
    if [ "$compression" = zstd ]; then
      unpack "$base" gzip
      unpack "$nodejs" "$own"/lib/ld-linux* --library-path $own/lib $own/bin/zstd
    else
      unpack "$nodejs" gzip
    fi
  fi

  # User data has no room for the program, so the cluster holds it.
  program=program.tar.gz
  if [ ! -f $program ]; then
    $node fetch-program.cjs "$BUNDLE" $WORK/$program
    program=$WORK/$program
  fi
  tar -xzf $program -C $WORK
  # In the background, because a shell runs its traps only between commands.
  $node $WORK/dist/bin/enrol.cjs "$BUNDLE" $WORK "$@" &
  trap 'kill $!; wait; exit 130' INT TERM HUP
  wait $!
  exit
}
