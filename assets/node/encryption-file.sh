# shellcheck shell=sh
# Prints the EncryptionConfiguration of this host's API server, if it has one.
encryption_file() {
  flag=--encryption-provider-config
  configured=$(sed -n "s/^ *- *[\"']*$flag=\([^\"' ]*\).*/\1/p" /etc/kubernetes/manifests/kube-apiserver.yaml 2>/dev/null | tail -n 1)
  [ -n "$configured" ] || return 0
  [ ! -f "$configured" ] || { cat "$configured"; return; }
  # Its volume has another path on the host.
  for process in /proc/[0-9]*; do
    grep -qsxzF -- "$flag=$configured" "$process/cmdline" && cat "$process/root$configured" 2>/dev/null && return
  done
  return 0
}
