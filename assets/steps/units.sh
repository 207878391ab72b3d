# shellcheck shell=sh
# For scripts that start or stop a systemd unit, and must say why it did not start.

# With two seconds between tries, this many restarts take under ten seconds.
CRASH_LOOP=3
restarts_of() { systemctl show --property NRestarts --value "$1"; }

# diagnose_unit UNIT: quotes why it stopped, and sets `cure`.
diagnose_unit() {
  log=$(journalctl --unit "$1" --since -45s --lines 600 --output cat --no-pager 2>/dev/null || true)
  fatal=$(printf '%s\n' "$log" | grep -E '"command failed"|Failed to start [A-Z]|Failed at step|^(F[0-9]{4} |Error: |panic: |containerd: )' | tail -n 1)
  if [ -n "$fatal" ]; then printf '%s\n' "$fatal" | quote; else quote_unit "$1"; fi
  cure_for "$fatal" "\`journalctl -u $1\` on the host has its whole log."

  flag=$(printf '%s\n' "$fatal" | grep -oE -- '--[a-z][a-z-]+' | head -n 1)
  defaults=
  [ "$1" != kubelet ] || defaults=/etc/default/kubelet
  for override in $defaults $(systemctl show --property DropInPaths --value "$1"); do
    ! cut -d' ' -f4- "$STATE/files" | grep -qxF -- "$override" || continue
    if [ -n "$flag" ] && grep -v '^ *#' "$override" 2>/dev/null | grep -qF -- "$flag"; then
      cure="$override on the host sets $flag. Correct or remove that file."
      return 0
    fi
    ! grep -qsE '^ *(Exec[A-Za-z]*=.|KUBELET_EXTRA_ARGS=.*-)' "$override" || cure="$override on the host changes how it starts. $cure"
  done
}

# cure_for LOG OTHERWISE: sets `cure`. The cluster file is named only where the program has rejected a setting.
cure_for() {
  cure=$2
  ! printf '%s\n' "$1" | grep -qiE 'unknown (flag|policy)|flag provided but|invalid (argument "|value|configuration)|unrecognized feature|failed to (validate|load|parse) kubelet|is unknown' ||
    cure="Correct that setting in the cluster file, and apply again."
}

# stop_unit UNIT: for one whose file is gone. If it had crashed, systemd would go on listing it as failed.
stop_unit() {
  systemctl stop "$1" 2>/dev/null || true
  systemctl reset-failed "$1" 2>/dev/null || true
}

# fail_unit UNIT MESSAGE
fail_unit() {
  diagnose_unit "$1"
  fail "$2" "$cure"
}

are_gone() { for process; do ! kill -0 "$process" 2>/dev/null || return 1; done; }
