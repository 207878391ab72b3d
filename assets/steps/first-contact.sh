# shellcheck shell=sh
# Replaces a new server's first-boot host key with the one on standard input, once cloud-init has finished.
# Arguments: the public half of the new key.
KEY=/etc/ssh/ssh_host_ed25519_key
umask 077
cat >"$KEY.$$"
trap 'rm -f "$KEY.$$"' EXIT
[ "$(ssh-keygen -y -f "$KEY.$$" | cut -d ' ' -f 1,2)" = "$1" ] || fail "its host key arrived cut short" "" 75

# The image's own first-boot work may hold apt's lock, or restart the network.
until [ -e /var/lib/cloud/instance/boot-finished ]; do
  waiting "cloud-init to finish"
  sleep 0.5
done

# An sshd that finds a public key which does not match refuses to use the private one.
rm -f "$KEY.pub"
flush "$KEY.$$"
mv -f "$KEY.$$" "$KEY"
echo "$1" >"$KEY.pub"
chmod 644 "$KEY.pub"
flush "$KEY.pub" /etc/ssh
# Most releases read the key anew for each connection; the others need this.
systemctl try-reload-or-restart ssh.service 2>/dev/null || systemctl try-reload-or-restart sshd.service
