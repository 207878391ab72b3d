# shellcheck shell=sh
# uses: owned
# Marks a host as ours, and notes what it looks like so that it can be left that way.
# Arguments: cluster id, cluster name, node name, role.
exec 8>>/run/garboard.lock
flock 8

if [ -f "$STATE/owner" ]; then
  read -r id name _ <"$STATE/owner"
  [ "$id" = "$1" ] || fail "it has just been taken by the cluster $name" "take it out of one of the two files."
else
  remove_state
  install -d -m 700 "$STATE"
  mkdir -p "$STATE/done" "$STATE/dirty" "$STATE/layers" "$STATE/containers" "$STATE/rendered" "$STATE/found"
  hostname >"$STATE/found/hostname"
  sed 1d /proc/swaps >"$STATE/found/swaps"
  for unit in containerd kubelet; do
    if systemctl is-active --quiet $unit; then echo $unit; fi
  done >"$STATE/found/active"
  for tool in iptables ip6tables; do $tool-save 2>/dev/null | grep '^:CNI-' >"$STATE/found/$tool" || true; done
  echo "$@" >"$STATE/owner.new"
  flush "$STATE/owner.new" "$STATE"/found/*
  mv "$STATE/owner.new" "$STATE/owner"
fi

if ! has claimed; then
  # An earlier containerd's images and settings are set aside whole, on the disk where they are.
  while read -r unit; do systemctl stop "$unit"; done <"$STATE/found/active"
  for earlier in /var/lib/containerd/io.containerd.* /var/lib/containerd/tmpmounts; do
    if [ ! -e "$earlier" ] || [ -L "$earlier" ]; then continue; fi
    mkdir -p /var/lib/containerd/.before-garboard
    ! is_listed "$(realpath "$earlier")" "$(mount_points)" || continue
    mv -T "$earlier" "/var/lib/containerd/.before-garboard/${earlier##*/}" || true
  done

  list_owned -true >"$STATE/found/owned"
  # The cluster would write over these.
  for earlier in $OWNED; do
    case $earlier in *[![:print:]]*) continue ;; esac
    [ ! -f "$earlier" ] || remember "$earlier"
  done
  flush "$STATE/found/owned"
  achieved claimed
fi
