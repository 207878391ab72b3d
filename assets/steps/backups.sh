# shellcheck shell=sh
# This control plane's scheduled backups.
# "list": prints the host's owner, and each one's size and name. "read NAME": writes one to standard output.
# "tend DIGEST [check]": takes the cluster file for later backups from standard input, tries the bucket, and wakes the schedule.
case $1 in
  list)
    cd "$STATE/backups" 2>/dev/null || exit 0
    [ ! -f "$STATE/owner" ] || echo "owner $(cat "$STATE/owner")"
    find . -maxdepth 1 -type f -name '2*Z.tar*' -printf '%s %f\n'
    ;;
  read)
    [ -f "$STATE/backups/$2" ] || fail "it has no backup $2" "\`garboard etcd list\` shows those that it has."
    cat "$STATE/backups/$2"
    ;;
  tend)
    lock backups
    umask 077
    notes=$STATE/schedule
    mkdir -p "$notes"
    cat >"$notes/incoming"
    has_digest "$2" <"$notes/incoming" || fail "the cluster file arrived damaged" "" 75
    mv "$notes/incoming" "$notes/cluster.yaml"
    [ $# = 2 ] || sh "$SCRIPTS/snapshots.sh" check 6>&- 7>&- 8>&- 9>&- || fail "its schedule of backups cannot be checked"
    echo "$2" >"$notes/digest"
    : >"$notes/wake"
    ;;
esac
