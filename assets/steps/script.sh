# shellcheck shell=sh
# Runs one of the user's scripts. Arguments: its name, then the cluster's and the node's name, address and role.
lock "$1"
has "$1" && exit 0
export GARBOARD_CLUSTER="$2" GARBOARD_NODE="$3" GARBOARD_ADDRESS="$4" GARBOARD_ROLE="$5"
unset LC_ALL
# Its output goes through a file, so that a daemon which it starts cannot hold the connection open.
status=0
"$SCRIPTS/$1" </dev/null >"$STATE/$1.log" 2>&1 7>&- 8>&- 9>&- || status=$?
cat "$STATE/$1.log" >&2
[ $status = 0 ] || fail "scripts.$1 failed with status $status" "correct the script and apply again."
achieved "$1"
