# shellcheck shell=sh
# Puts a bundle's files, programs and images on the machine.

# fill_in FILE: prints it with what only the machine knows in place of the marks.
fill_in() {
  sed "s/$NAME_MARK/$NAME/g; s/$ADDRESS_MARK/$ADDRESS/g; s/$SECOND_MARK/$SECOND_ADDRESS/g
    s/$CONNTRACK_MARK/$((cpus > 4 ? 32768 * cpus : 131072))/g" "$1"
}

# Makes the tar that the step `files` takes.
prepare_files() {
  mkdir "$WORK/files"
  cpus=$(fact cpus)
  while read -r digest mode parts kind path; do
    case $kind in
      plain) cat "$BUNDLE/files/$digest" ;;
      template) fill_in "$BUNDLE/files/$digest" ;;
      secret)
        sed -n "s/.*\"$digest\": *\"\([^\"]*\)\".*/\1/p" "$WORK/secrets" | base64 -d >"$WORK/secret"
        [ "$(sha256sum <"$WORK/secret")" = "$digest  -" ] || stop "the cluster has lost this bundle's $path" "make a new bundle."
        fill_in "$WORK/secret"
        ;;
    esac >"$WORK/file"
    made=$(sha256sum <"$WORK/file" | cut -d' ' -f1)
    mv "$WORK/file" "$WORK/files/$made"
    echo "$made $mode $parts $path"
  done <"$FILES" >"$WORK/list"
  mv "$WORK/list" "$WORK/files/list"
  tar -cf "$WORK/files.tar" -C "$WORK/files" .
}

# Whether anything about the machine is not as the bundle has it.
differs() {
  [ ! -s "$WORK/due" ] && [ -z "$(surplus)$(fact drift)$(fact rendered)" ] && ! fact marker | grep -q ^dirty/ || return 0
  cmp -s "$WORK/files/list" $STATE/files || return 0
  sed 's/ [^ ]* [^ ]* /  /' $STATE/files | sha256sum --check --status 2>/dev/null || return 0
  for unit in containerd garboard-proxy garboard-watcher kubelet; do has_fact active $unit || return 0; done
  return 1
}

surplus() {
  { fact added; fact seed | cut -d' ' -f1; } | awk 'FILENAME != "-" { wanted[$1 == "seed" ? $3 : $2]; next } !($0 in wanted)' "$LAYERS" -
}

# copy KIND
copy() {
  while read -r kind name digest first second third <&4; do
    [ "$kind" = "$1" ] || continue
    fetch "$digest"
    case $kind in
      files) feed "$layer" layer "$name" "$digest" "$first" "$second" both ;;
      container) feed "$layer" container "$name" "$first" "$second" ;;
      seed) feed "$layer" seed "$digest" "$first" "$second" "$third" ;;
    esac 4<&-
  done 4<"$WORK/due"
}

# start PART [UNIT]: if it has changed, or should run and does not.
start() {
  unit=${2:-garboard-$1}
  if is_dirty "$1" || { [ -f "/etc/systemd/system/$unit.service" ] && ! systemctl is-active --quiet "$unit"; }; then
    step service "$1" "$unit"
  fi
}

install_host() {
  say "installing files and programs"
  feed "$WORK/files.tar" files
  copy files
  # shellcheck disable=SC2046
  ! is_dirty packages || step packages "$PACKAGES" $(awk '$2 ~ /^packages-/ { print $2 }' "$LAYERS")
  [ -z "$(fact drift)" ] || : >$STATE/dirty/system
  start system
  start containerd containerd
  say "importing images"
  copy container
}

# An expelled machine may not register until it is enrolled afresh. For any other there is no block, nor the right to ask.
lift_block() {
  block=garboard-removed-$(printf '%s %s' "$NAME" "$(fact machine-id)" | sha256sum | cut -c 1-16)
  as_guest delete --raw "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/$block" >/dev/null 2>&1 || true
}

hook() { [ ! -f "/opt/garboard/scripts/$1" ] || step script "$1" "$CLUSTER_NAME" "$NAME" "$ADDRESS" "$ROLE"; }

uncordon() {
  [ "$(as_node get node "$NAME" --output 'jsonpath={.metadata.annotations.garboard/cordoned}' 2>/dev/null)" = bundle ] || return 0
  as_node patch node "$NAME" --patch '{"metadata":{"annotations":{"garboard/cordoned":null}},"spec":{"unschedulable":null}}' >/dev/null
}

# A kubelet may evict its own pods, and disruption budgets hold. True once none is left.
evict() {
  as_node get pods --all-namespaces --field-selector "spec.nodeName=$NAME,status.phase!=Succeeded,status.phase!=Failed" \
    --output 'jsonpath={range .items[*]}{.metadata.namespace} {.metadata.name} {.metadata.ownerReferences[*].kind}{"\n"}{end}' \
    >"$WORK/pods" || return 1
  grep -vE ' (DaemonSet|Node)$' "$WORK/pods" >"$WORK/movable" || return 0
  while read -r namespace pod _; do
    echo "{\"apiVersion\":\"policy/v1\",\"kind\":\"Eviction\",\"metadata\":{\"name\":\"$pod\",\"namespace\":\"$namespace\"}}" |
      as_node create --raw "/api/v1/namespaces/$namespace/pods/$pod/eviction" --filename - >/dev/null ||
      echo "the pod $namespace/$pod cannot be evicted; check its disruption budget." >&2
  done <"$WORK/movable"
  return 1
}

drain_for_new_minor() {
  runs=$(as_node get node "$NAME" --output 'jsonpath={.status.nodeInfo.kubeletVersion}' 2>/dev/null) || return 0
  [ "${runs%.*}" != "v${KUBERNETES%.*}" ] || return 0
  say "draining it, to go from ${runs#v} to $KUBERNETES"
  [ "$(as_node get node "$NAME" --output 'jsonpath={.spec.unschedulable}')" = true ] ||
    as_node patch node "$NAME" --patch '{"metadata":{"annotations":{"garboard/cordoned":"bundle"}},"spec":{"unschedulable":true}}' >/dev/null
  patiently 600 "its pods to leave" evict
}

is_ready() {
  # shellcheck disable=SC2046
  set -- $(as_node get node "$NAME" --output 'jsonpath={.status.nodeInfo.kubeletVersion}{range .status.conditions[?(@.type=="Ready")]} {.status} {.lastHeartbeatTime}{end}')
  [ $# = 3 ] && [ "$1" = "v$KUBERNETES" ] && { [ "$2" = True ] || [ "$NETWORK_PLUGIN" = none ]; } && [ "$(date -d "$3" +%s)" -ge "$KUBELET_SINCE" ]
}

describe_node() { as_node patch node "$NAME" --patch-file "$BUNDLE/node.json" >/dev/null; }
