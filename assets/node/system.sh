#!/bin/sh
# Sets the hostname, /etc/hosts, modules, kernel settings and huge pages. It runs at every boot, after whatever else
# may have rewritten them. "check" prints what is not as it should be; "undo" puts back what was found.
set -eu
export LC_ALL=C
CONFIG=/etc/kubernetes/bootstrap
SYSCTLS=/etc/sysctl.d/99-zz-garboard.conf
ADVERTISED=/etc/sysctl.d/99-zy-garboard-accept-ra.conf
FOUND=/var/lib/garboard/found/kernel
IPV6=/proc/sys/net/ipv6/conf
NETWORK_SERVICES=/opt/garboard/scripts/network-services.sh
BEGIN='# BEGIN garboard'
END='# END garboard'

# A slash in a name stands for a dot in the file's, as in the interface eth0.100.
listed() {
  awk -F' = ' '/^[a-z]/ {
    key = $1; gsub(/\//, " ", key); gsub(/\./, "/", key); gsub(/ /, ".", key)
    print "/proc/sys/" key, substr($0, length(key) + 4)
  }' $SYSCTLS
}

# Once a host forwards IPv6, the kernel drops the routes that routers have advertised and hears no more from them, except
# where accept_ra is 2. So that is set first, on each interface that heard them, and for those that come later. Where it
# is 0, networkd or NetworkManager listens by itself, and a host that was a router already never did.
advertised() {
  grep -qx 'net\.ipv6\.conf\.all\.forwarding = 1' $SYSCTLS || return 0
  [ "$(value_of $IPV6/all/forwarding)" = 0 ] || grep -qsx "$IPV6/all/forwarding 0" $FOUND || return 0
  # No pod may pose as the host's router.
  { grep -lx 1 $IPV6/*/accept_ra || true; grep -so "^$IPV6/[^/]*/accept_ra" $FOUND || true; } | sort -u |
    grep -vE '/(all|lo|cni0|garboard0|garboard-wg|(veth|cali|lxc|cilium_|flannel|vxlan)[^/]*)/accept_ra$' |
    while read -r file; do
      [ ! -e "$file" ] || listed | grep -qF "$file " || echo "$file 2"
    done
}

# At boot, forwarding is turned on before this script runs.
persist_advertised() {
  wanted=$(advertised | sed 's|^/proc/sys/|-|; s/ / = /')
  if [ -z "$wanted" ]; then rm -f $ADVERTISED; elif [ "$wanted" != "$(cat $ADVERTISED 2>/dev/null)" ]; then echo "$wanted" >$ADVERTISED; fi
}

# Where the route is lost already, the next advertisement may be half an hour away. The kernel asks for one
# when an interface gets a token, which is taken away again before a router can answer.
solicit_routers() {
  [ -z "$(ip -6 route show default)" ] || return 0
  for device in $(advertised | cut -d/ -f7); do
    ip token get dev "$device" 2>/dev/null | grep -q '^token :: ' || continue
    printf 'token set %s dev %s\n' ::7a3c:91e5 "$device" :: "$device" | ip -force -batch - 2>/dev/null || true
  done
}

# Prints "file value" for each kernel setting, in the order in which they are set.
settings() {
  advertised
  listed
  [ ! -f $CONFIG/huge-pages ] || sed 's|^\([^ ]*\)|/sys/kernel/mm/hugepages/hugepages-\1/nr_hugepages|' $CONFIG/huge-pages
}

value_of() { tr -s '\t ' '  ' <"$1" 2>/dev/null || true; }

# Without its end line the block has no known extent, so only the first line goes.
users_hosts() {
  if grep -qx "$END" /etc/hosts; then sed "/^$BEGIN\$/,/^$END\$/d" /etc/hosts; else sed "/^$BEGIN\$/d" /etc/hosts; fi
}

# The first name on a line is the canonical one, which `hostname -f` prints. It stays what the user's lines made it.
# shellcheck disable=SC2016
CANONICAL='
  function note_names(    i) { sub(/#.*/, ""); for (i = 2; i <= NF; i++) if (!(tolower($i) in first)) first[tolower($i)] = $2 }
  function with_canonical_name() { if (index(tolower(first[$2]), $2 ".") == 1) $2 = first[$2] " " $2; return $0 }'
own_hosts() { users_hosts | awk "$CANONICAL"' FILENAME == "-" { note_names(); next } { print with_canonical_name() }' - $CONFIG/hosts; }

# The block comes first: it then wins over a 127.0.1.1 line, and the user's last line need not end in a newline.
wanted_hosts() {
  echo "$BEGIN"
  own_hosts
  echo "$END"
  users_hosts
}

write_hosts() {
  target=$(readlink -f /etc/hosts)
  trap 'rm -f "$target.garboard"' EXIT
  cp -a "$target" "$target.garboard"
  "$1" >"$target.garboard"
  sync -d "$target.garboard"
  # In a container the file is often a mount, which cannot be replaced.
  cmp -s "$target.garboard" "$target" || mv "$target.garboard" "$target" 2>/dev/null || cat "$target.garboard" >"$target"
  rm -f "$target.garboard"
}

# put_back KEEP: restores the settings that we changed, but for those whose files are listed in KEEP.
put_back() {
  [ -f $FOUND ] || return 0
  while read -r file value; do
    if echo "$1" | grep -qxF "$file"; then
      echo "$file $value"
    elif [ -e "$file" ]; then
      echo "$value" >"$file" || true
    fi
  done <$FOUND >$FOUND.new || { rm -f $FOUND.new && return 1; }
  mv $FOUND.new $FOUND
}

# Once the node's config has dropped that script, the copy that it left takes back what it did.
permissions() {
  for script in /opt/garboard/scripts/permissions.sh /var/lib/garboard/found/permissions/undo.sh; do
    [ ! -f $script ] || { sh $script "$1"; return; }
  done
}

# Prints what is not as it was set, given `settings`. Every plan waits for this, so it is one process.
differences() {
  awk -v config=$CONFIG -v begin="$BEGIN" -v end="$END" "$CANONICAL"'
    function text_of(path,    line) { getline line <path; close(path); gsub(/[ \t]+/, " ", line); return line "" }
    BEGIN {
      name = text_of("/proc/sys/kernel/hostname")
      if (name != text_of(config "/hostname")) print "the hostname is " name
      while ((getline <"/etc/hosts") > 0) {
        if ($0 == begin) isInside = 1
        else if ($0 == end) isInside = 0
        else if (isInside) block = block $0 "\n"
        else note_names()
      }
      while ((getline <(config "/hosts")) > 0) wanted = wanted with_canonical_name() "\n"
      if (isInside || block != wanted) print "garboard\047s block in /etc/hosts was edited"
    }
    { now = text_of($1); value = substr($0, length($1) + 2); if (now != value) print $1 " is " now " instead of " value }'
}

case $1 in
  apply)
    hostname "$(cat $CONFIG/hostname)"
    [ -e /etc/hosts ] || touch /etc/hosts
    write_hosts wanted_hosts
    # A module that is built in fails to load and is there all the same.
    grep '^[a-z]' /etc/modules-load.d/garboard.conf | xargs modprobe -qa 2>/dev/null || true
    put_back "$(settings | cut -d' ' -f1)"
    persist_advertised
    wanted=$(settings)
    printf '%s\n' "$wanted" | while read -r file value; do
      [ "$(value_of "$file")" != "$value" ] || continue
      grep -qs "^$file " $FOUND || echo "$file $(value_of "$file")" >>$FOUND
      printf '%s\n' "$value" >"$file" || { echo "the kernel does not take $value for $file" >&2; exit 1; }
      case $file in */nr_hugepages)
        [ "$(value_of "$file")" = "$value" ] || { echo "memory allows only $(value_of "$file") for $file" >&2; exit 1; } ;;
      esac
    done
    solicit_routers
    permissions apply
    [ ! -f $NETWORK_SERVICES ] || sh $NETWORK_SERVICES apply
    ;;
  check)
    settings | differences
    permissions check
    ;;
  undo)
    permissions undo
    [ ! -e /etc/hosts ] || write_hosts users_hosts
    rm -f $ADVERTISED
    put_back ""
    [ ! -f $NETWORK_SERVICES ] || sh $NETWORK_SERVICES undo
    ;;
esac
