# shellcheck shell=sh
# Marks a host as ours, and notes what it looks like so that it can be left that way.
# Arguments: cluster id, cluster name, node name, role.
exec 8>>/run/garboard.lock
flock 8

if [ -f "$STATE/owner" ]; then
  read -r id name _ <"$STATE/owner"
  [ "$id" = "$1" ] || fail "it has just been taken by the cluster $name" "take it out of one of the two files."
else
  remove_tree "$STATE"
  install -d -m 700 "$STATE"
  mkdir "$STATE/done" "$STATE/dirty" "$STATE/layers" "$STATE/containers" "$STATE/rendered" "$STATE/found"
  hostname >"$STATE/found/hostname"
  sed 1d /proc/swaps >"$STATE/found/swaps"
  for unit in containerd kubelet; do
    if systemctl is-active --quiet $unit; then echo $unit; fi
  done >"$STATE/found/active"
  for folder in $FILLED; do
    if [ "$folder" = /var/lib/containerd ]; then depth=0; else depth=6; fi
    [ ! -e "$folder" ] || find "$folder" -xdev -maxdepth $depth
  done >"$STATE/found/paths"
  echo "$@" >"$STATE/owner.new"
  sync "$STATE/owner.new" "$STATE"/found/*
  mv "$STATE/owner.new" "$STATE/owner"
fi

if ! has claimed; then
  # An earlier containerd's images and settings are set aside whole, on the disk where they are.
  while read -r unit; do systemctl stop "$unit"; done <"$STATE/found/active"
  if [ -d /var/lib/containerd ]; then
    mkdir -p /var/lib/containerd/.before-garboard
    find /var/lib/containerd/ -mindepth 1 -maxdepth 1 ! -name .before-garboard \
      -exec mv -t /var/lib/containerd/.before-garboard {} +
  fi
  achieved claimed
fi
