# shellcheck shell=sh
# How bootstrap.sh reports, and how it runs the steps that garboard otherwise sends over SSH.
STATE=/var/lib/garboard
CONFIG=/etc/kubernetes/bootstrap
UNCHANGED="; nothing was changed"

say() { echo "$*" >&2; }

# stop MESSAGE [HINT]
stop() {
  say "error: $1$UNCHANGED"
  [ -z "${2:-}" ] || say "  hint: $2"
  [ -z "${IN_TURN:-}" ] || go_back
  exit 1
}

# attempt INPUT SCRIPT ARGUMENTS...: leaves its output in $WORK/out, and its messages in $WORK/log.
attempt() {
  input=$1 script=$BUNDLE/steps/$2.sh
  shift 2
  # shellcheck disable=SC2016
  VERBOSITY=0 CONNECTION='' STEPS=$BUNDLE/steps sh -c '
    . "$STEPS/common.sh"
    for library in $(sed -n "s/^# uses: //p" "$0"); do . "$STEPS/$library.sh"; done
    . "$0"' "$script" "$@" <"$input" >"$WORK/out" 2>"$WORK/log" 5>&-
}

# feed INPUT SCRIPT ARGUMENTS...: tries again while the step asks for it, and stops if it fails.
feed() {
  for pause in 1 2 4 8 8 0; do
    attempt "$@" && return 0
    { [ $? = 75 ] && [ $pause != 0 ]; } || break
    sleep $pause
  done
  { grep '^garboard-quote: ' "$WORK/log" || grep -v '^garboard-' "$WORK/log"; } | tail -n 12 | sed 's/^garboard-quote: //; s/^/    /' >&2
  stop "$(sed -n 's/^garboard-error: //p' "$WORK/log" | grep . || echo "the step $2 failed")" "$(sed -n 's/^garboard-hint: //p' "$WORK/log")"
}

step() { feed /dev/null "$@"; }

# shellcheck source=/dev/null
discard() (. "$BUNDLE/steps/common.sh" && remove_tree "$@")

go_back() {
  IN_TURN=
  if attempt /dev/null turn undo "$ADDRESS" "$API_PORT"; then
    uncordon
    say "it is back on its earlier settings."
  else
    say "it could not go back either: $(sed -n 's/^garboard-error: //p' "$WORK/log")"
  fi
}

# patiently SECONDS WHAT COMMAND...
patiently() {
  last_try=$(($(date +%s) + $1)) awaited=$2
  shift 2
  until "$@" 2>"$WORK/why"; do
    [ "$(date +%s)" -lt "$last_try" ] || stop "still waiting for $awaited" "$(tail -n 1 "$WORK/why")"
    sleep 1
  done
}

fact() { sed -n "s/^$1 //p" "$WORK/facts"; }
has_fact() { grep -qxF -- "$*" "$WORK/facts"; }
is_dirty() { [ -e "$STATE/dirty/$1" ]; }

# bracketed ADDRESS
bracketed() { case $1 in *:*) echo "[$1]" ;; *) echo "$1" ;; esac }

# as KUBECONFIG ARGUMENTS...: kubectl, straight to the control plane that was found to answer.
as() {
  config=$1
  shift
  "$KUBECTL" --kubeconfig "$config" --cache-dir "$WORK/kubectl" --request-timeout 10s \
    --server "https://$(bracketed "$PEER"):$API_PORT" --tls-server-name kubernetes "$@"
}
as_guest() { as "$BUNDLE/join.conf" "$@"; }
as_node() { PEER=${OWN_SERVER:-$PEER} as /etc/kubernetes/kubelet.conf "$@"; }
