# shellcheck shell=sh
# Notes which generation of the state is about to change this host. Arguments: the cluster's id, the time up to
# which all generations are known, and the later known ones, the new one last.
[ -f "$STATE/owner" ] && read -r id _ <"$STATE/owner" && [ "$id" = "$1" ] || exit 0
since=$2
shift 2
for new; do :; done
exec 9>>/run/garboard-generation.lock
flock 9

earlier=
for marker in "$STATE"/done/generation-*; do
  [ -e "$marker" ] || continue
  case " $* " in
    *" ${marker##*-} "*) ;;
    *) [ "${marker##*-}" -le "$since" ] || fail "another copy of the state has just changed it" "plan again." ;;
  esac
  earlier=$marker
done
# A full disk has no room for a new file, and must not keep a host from being repaired or reset.
if [ -z "$earlier" ]; then
  touch "$STATE/done/generation-$new" || true
elif [ "${earlier##*-}" != "$new" ]; then
  mv "$earlier" "$STATE/done/generation-$new" || true
fi
flush "$STATE/done" || true
