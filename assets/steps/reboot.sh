# shellcheck shell=sh
# uses: units
# uses: static-pods
# uses: virtual-ip
# Without arguments, prints what tells this boot from any other. Given that, reboots unless the host has done so since, and
# prints how far it is: "stopping", "starting" or "up".

# Late in a shutdown, systemd no longer answers at all.
is_running() { case $(systemctl is-system-running 2>/dev/null) in "" | stopping | offline | unknown) return 1 ;; esac; }

# logind holds a shutdown back while the kubelet stops its pods. Asking again then would fail, or cut that short.
is_stopping() {
  ! is_running ||
    [ "$(busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager PreparingForShutdown 2>/dev/null)" = "b true" ]
}

# Told to stop, an API server waits a minute for watches that never end, and its etcd waits for it. Told twice, it ends.
prepare_api_server() {
  server=$(processes_of kube-apiserver | head -n 1) manager=$(processes_of kube-controller-manager | head -n 1)
  [ -n "$server" ] || return 0
  if has_other_control_planes; then
    # While its etcd still runs, it takes itself out of the API's Service and sends its clients to the others.
    hand_over_address
    kill "$server" || true
    sleep 0.5
  elif [ -n "$manager" ]; then
    # The only one serves until the shutdown reaches it, and with it the controller manager, which ends at once.
    systemd-run --quiet --collect --unit garboard-shutdown --property DefaultDependencies=no \
      sh -c "while kill -0 $manager; do sleep 0.2; kill -0 $server || exit 0; done; sleep 1; kill -9 $server" || true
  fi
}

undo_preparation() {
  if has_other_control_planes; then kill_pods kube-apiserver; else stop_unit garboard-shutdown; fi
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
  is_stopping || { prepare_api_server && systemctl --no-block reboot; } || is_stopping || {
    undo_preparation
    fail "systemd refused to reboot" "look for an inhibitor, with systemd-inhibit --list."
  }
  echo stopping
fi
