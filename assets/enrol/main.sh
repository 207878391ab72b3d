# shellcheck shell=sh
# The course of bootstrap.sh.

reset_machine() {
  # While it has a vote, stopping it could cost etcd its majority.
  if [ "$resetting" != force ] && [ -f /etc/kubernetes/manifests/etcd.yaml ] && attempt /dev/null members survey; then
    stop "it is still a member of etcd" "run \`garboard bundle expel $CLUSTER_NAME $(cat $CONFIG/hostname)\` first. If the cluster is deleted, use --force-reset."
  fi
  [ -f $STATE/enrolled ] || [ ! -f $STATE/files ] || stop "garboard manages this node over SSH" "take it out of the cluster file."
  UNCHANGED=
  step reset "$CLUSTER_ID"
  [ ! -f $STATE/owner ] || stop "this machine belongs to another cluster"
  say "this machine is as it was found"
}

is_joining_or_due() { [ -z "$IS_JOINED" ] || [ "$CREATED" != "$(cat $STATE/current 2>/dev/null)" ] || differs; }

# shellcheck disable=SC2086
main() {
  NAME='' ADDRESS='' SECOND_ADDRESS='' resetting=''
  while [ $# -gt 0 ]; do
    case $1:${2:+given} in
      --name:given) NAME=$2 && shift ;;
      --address:given) ADDRESS=$2 && shift ;;
      --second-address:given) SECOND_ADDRESS=$2 && shift ;;
      --reset:*) resetting=yes ;;
      --force-reset:*) resetting=force ;;
      --help:* | -h:*) sed -n '2,8s/^# \{0,1\}//p' "$BUNDLE/bootstrap.sh" && exit ;;
      *) stop "$1 is no flag, or lacks its value" "see bootstrap.sh --help." ;;
    esac
    shift
  done
  [ "$(id -u)" = 0 ] || stop "only root can run this" "use sudo."
  exec 5</run
  flock -n 5 || stop "bootstrap.sh is running already" "wait for it."
  # Programs must run from it, which they may not from /tmp.
  WORK=/var/lib/garboard-bootstrap
  discard $WORK
  mkdir -p $WORK || stop "/var/lib cannot be written"
  trap 'discard $WORK' EXIT
  trap 'exit 130' INT TERM HUP
  [ -z "$resetting" ] || { reset_machine; return; }
  [ "$(date +%s)" -lt "$EXPIRES" ] || stop "this bundle expired on $(date -u -d "@$EXPIRES" '+%F at %R UTC')" "make a new one with \`garboard bundle\`."

  check_owner
  step facts $SYSCTLS
  mv $WORK/out $WORK/facts
  choose_identity
  choose_profile
  [ -n "$IS_JOINED" ] || preflight
  gather_layers
  unpack_kubectl
  find_peer
  check_name
  prepare_files
  is_joining_or_due || { say "$NAME is up to date" && return; }

  UNCHANGED='' role=$(echo "$ROLE" | tr - _)
  umask 022
  step claim "$CLUSTER_ID" "$CLUSTER_NAME" "$NAME" "$ROLE"
  echo "$CREATED" >$STATE/enrolled
  sync $STATE/enrolled
  if [ -n "$IS_JOINED" ]; then
    step turn begin "$ADDRESS" "$API_PORT"
    IN_TURN=yes
    drain_for_new_minor
    install_host
    "update_$role"
    ! is_dirty backends || step backends
  else
    lift_block
    install_host
    "join_$role"
  fi
  start watcher
  step started
  KUBELET_SINCE=$(cat $WORK/out)
  describe=describe_node
  [ "$ROLE" = worker ] || describe=describe_control_plane
  say "waiting until it works"
  patiently 180 "its Node" $describe
  patiently 180 "its Node to be Ready" is_ready
  "finish_$role"
  IN_TURN=
  step turn end "$ADDRESS" "$API_PORT"
  echo "$SIGNER" >$STATE/signer
  uncordon
  [ -z "$SERVICE_ADDRESS" ] || step verify services "$SERVICE_ADDRESS"
  [ -z "$DNS_CHECK" ] || step verify dns $DNS_CHECK
  hook afterJoin
  # shellcheck disable=SC2046
  step release $(surplus)
  step verify "done"
  patiently 60 "its Node" as_node annotate node "$NAME" --overwrite "garboard/settings=$SETTINGS" "garboard/trust=$TRUST" \
    "garboard/issued=$(date +%s)" >/dev/null
  echo "$CREATED" >$STATE/current
  say "$NAME is a $ROLE of $CLUSTER_NAME, with Kubernetes $KUBERNETES"
}
