# shellcheck shell=sh
# Without arguments, prints what tells this boot from any other. Given that, reboots unless the host has done so since, and
# prints how far it is: "stopping", "starting" or "up".

# Late in a shutdown, systemd no longer answers at all.
is_running() { case $(systemctl is-system-running 2>/dev/null) in "" | stopping | offline | unknown) return 1 ;; esac; }

# logind holds a shutdown back while the kubelet stops its pods. Asking again then would fail, or cut that short.
is_stopping() {
  ! is_running ||
    [ "$(busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager PreparingForShutdown 2>/dev/null)" = "b true" ]
}

# Containers share the kernel's id, so the time at which init started goes with it.
kernel=$(cat /proc/sys/kernel/random/boot_id)
init=$(sed 's/.*) //' /proc/1/stat | cut -d' ' -f20)
[ -n "$init" ] || fail "cannot tell when it started" "" 75
if [ $# = 0 ]; then
  echo "$kernel-$init"
elif [ "$kernel-$init" != "$1" ]; then
  if systemctl is-active --quiet kubelet; then echo up; else echo starting; fi
else
  is_stopping || systemctl --no-block reboot || is_stopping ||
    fail "systemd refused to reboot" "look for an inhibitor, with systemd-inhibit --list."
  echo stopping
fi
