#!/bin/sh
# Sets the hostname, /etc/hosts, modules, kernel settings and huge pages. It runs at every boot, after whatever else
# may have rewritten them. "check" prints what is not as it should be; "undo" puts back what was found.
set -eu
export LC_ALL=C
CONFIG=/etc/kubernetes/bootstrap
SYSCTLS=/etc/sysctl.d/99-zz-garboard.conf
FOUND=/var/lib/garboard/found/kernel
BEGIN='# BEGIN garboard'
END='# END garboard'

# Prints "file value" for each kernel setting.
settings() {
  awk -F' = ' '/^[a-z]/ { key = $1; gsub(/\./, "/", key); print "/proc/sys/" key, substr($0, length(key) + 4) }' $SYSCTLS
  [ ! -f $CONFIG/huge-pages ] || sed 's|^\([^ ]*\)|/sys/kernel/mm/hugepages/hugepages-\1/nr_hugepages|' $CONFIG/huge-pages
}

value_of() { tr -s '\t ' '  ' <"$1" 2>/dev/null || true; }

# Without its end line the block has no known extent, so only the first line goes.
users_hosts() {
  if grep -qx "$END" /etc/hosts; then sed "/^$BEGIN\$/,/^$END\$/d" /etc/hosts; else sed "/^$BEGIN\$/d" /etc/hosts; fi
}

# The block comes first: it then wins over a 127.0.1.1 line, and the user's last line need not end in a newline.
wanted_hosts() {
  echo "$BEGIN"
  cat $CONFIG/hosts
  echo "$END"
  users_hosts
}

write_hosts() {
  target=$(readlink -f /etc/hosts)
  cp -p "$target" "$target.garboard"
  "$1" >"$target.garboard"
  sync "$target.garboard"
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
    else
      echo "$value" >"$file" || true
    fi
  done <$FOUND >$FOUND.new
  mv $FOUND.new $FOUND
}

case $1 in
  apply)
    hostname "$(cat $CONFIG/hostname)"
    [ -e /etc/hosts ] || touch /etc/hosts
    write_hosts wanted_hosts
    # A module that is built in fails to load and is there all the same.
    grep '^[a-z]' /etc/modules-load.d/garboard.conf | xargs modprobe -qa 2>/dev/null || true
    put_back "$(settings | cut -d' ' -f1)"
    settings | while read -r file value; do
      [ "$(value_of "$file")" != "$value" ] || continue
      grep -qs "^$file " $FOUND || echo "$file $(value_of "$file")" >>$FOUND
      printf '%s\n' "$value" >"$file" || { echo "the kernel does not take $value for $file" >&2; exit 1; }
      case $file in */nr_hugepages)
        [ "$(value_of "$file")" = "$value" ] || { echo "memory allows only $(value_of "$file") for $file" >&2; exit 1; } ;;
      esac
    done
    ;;
  check)
    [ "$(hostname)" = "$(cat $CONFIG/hostname)" ] || echo "the hostname is $(hostname)"
    [ "$(sed -n "/^$BEGIN\$/,/^$END\$/p" /etc/hosts | sed '1d;$d')" = "$(cat $CONFIG/hosts)" ] ||
      echo "garboard's block in /etc/hosts was edited"
    settings | while read -r file value; do
      [ "$(value_of "$file")" = "$value" ] || echo "$file is $(value_of "$file") instead of $value"
    done
    ;;
  undo)
    [ ! -e /etc/hosts ] || write_hosts users_hosts
    put_back ""
    ;;
esac
