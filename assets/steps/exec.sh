# shellcheck shell=sh
# Runs a command of the user's. Arguments: one command line, or a program and its arguments. Standard input stays open for as
# long as garboard waits, and its end stops the command and all that it started.
cd / || exit
# The path of a program may have a space in it, and is still no command line.
if [ $# -eq 1 ] && ! { [ -f "$1" ] && [ -x "$1" ]; }; then
  # As with ssh, the login shell reads it. Root's may be one that refuses logins.
  shell=$(getent passwd root | cut -d: -f7)
  case $shell in
    */nologin | */false) shell=$(command -v bash) ;;
  esac
  [ -x "$shell" ] || shell=/bin/sh
  set -- "$shell" -c "$1"
elif ! command -v -- "$1" >/dev/null; then
  printf '%s: command not found. To have a shell read the command, put all of it in one pair of quotes.\n' "$1" >&2
  exit 127
fi
exec 3<&0
setsid -- "$@" </dev/null 3<&- &
command=$!
{
  read -r _ <&3 || kill -s TERM -- "-$command"
} >/dev/null 2>&1 &
watcher=$!
status=0
wait "$command" || status=$?
kill "$watcher" 2>/dev/null
exit "$status"
