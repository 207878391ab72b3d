#!/bin/sh
# Hands layers of the cluster image to other nodes, through sshd, for the length of one run.
#   open FILE USER LINE: lets in the key of LINE, by way of the authorized-keys file FILE
#   serve:               what sshd runs for that key, whatever it asks for
#   watch:               closes after ten idle minutes, in case the run was killed
#   close:               takes out the key, and removes the layers and this script
set -eu
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin
RELAY=${0%/*}

# rewrite FILE COMMAND...: the user's own keys may be in it, so it is replaced whole or not at all.
rewrite() {
  file=$1
  shift
  cp -a -- "$file" "$file.garboard" && "$@" <"$file" >"$file.garboard" && sync -d "$file.garboard" &&
    mv -fT -- "$file.garboard" "$file" && return 0
  rm -f -- "$file.garboard"
  return 1
}

# In front, because the last line need not end in a newline.
prepend() { printf '%s\n' "$1" && cat; }

close() {
  if [ -s "$RELAY/keys" ]; then
    { read -r keys && read -r key; } <"$RELAY/keys"
    ! grep -qsF -- "$key" "$keys" || rewrite "$keys" sed "\\|$key|d"
    rm -f -- "$keys.garboard"
    [ ! -e "$RELAY/made-file" ] || [ -s "$keys" ] || rm -f -- "$keys"
    [ ! -e "$RELAY/made-folder" ] || rmdir -- "${keys%/*}" 2>/dev/null || true
    [ ! -d "${keys%/*}" ] || sync -d "${keys%/*}"
  fi
  # Layers are named by their digests.
  rm -f "$RELAY"/layers/[0-9a-f][0-9a-f][0-9a-f][0-9a-f]* "$RELAY/keys" "$RELAY/made-file" "$RELAY/made-folder" "$RELAY/relay.sh"
  rmdir "$RELAY/layers" "$RELAY" 2>/dev/null || true
  rm -f /var/lib/garboard/done/sharing
}

case $1 in
  open)
    [ -d "${2%/*}" ] || : >"$RELAY/made-folder"
    [ -e "$2" ] || : >"$RELAY/made-file"
    printf '%s\n' "$2" "${4##* }" >"$RELAY/keys"
    sync -d "$RELAY" "$RELAY/keys" "$0"
    [ -d "${2%/*}" ] || install -d -o "$3" -m 700 -- "${2%/*}"
    [ -e "$2" ] || install -o "$3" -m 600 -- /dev/null "$2"
    rewrite "$2" prepend "$4"
    ;;
  serve)
    case ${SSH_ORIGINAL_COMMAND:-} in '' | *[!0-9a-f]*) exit 1 ;; esac
    touch "$RELAY/layers"
    # The login shell's profile may have printed something.
    printf '\ngarboard-layer\n'
    exec cat "$RELAY/layers/$SSH_ORIGINAL_COMMAND"
    ;;
  watch)
    while [ -n "$(find "$RELAY" -mmin -10)" ]; do sleep 20; done
    close
    ;;
  close) close ;;
esac
