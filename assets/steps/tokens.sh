# shellcheck shell=sh
# Prints "number age header" for each projected token that the kubelet has written, and changes nothing. A header names
# the signing key, and is no secret. Arguments: the tokens' paths below the kubelet's folder of pods.
pid=$(systemctl show --property MainPID --value kubelet)
root=$(tr '\0' '\n' 2>/dev/null <"/proc/$pid/cmdline" | sed -n 's/^--root-dir=//p; /^--root-dir$/{n;p;}' | tail -n 1)
[ "$pid" != 0 ] || root=$(sed -n 's/.*--root-dir=\([^ "]*\).*/\1/p' /var/lib/kubelet/kubeadm-flags.env)
cd "${root:-/var/lib/kubelet}/pods" || fail "the kubelet has no folder of pods" "\`garboard diagnose\` shows whether it runs."
now=$(date +%s) number=0
for path; do
  # A pod may end at any time.
  if written=$(stat -L -c %Y -- "$path" 2>/dev/null) && header=$(cut -s -d. -f1 -- "$path" 2>/dev/null); then
    echo "$number $((now - written)) $header"
  fi
  number=$((number + 1))
done
