# shellcheck shell=sh
# All that bootstrap.sh finds out, and refuses, before it changes the machine.

problems=0
# problem CHECK MESSAGE HINT: the cluster file's preflight.ignore can make it a warning.
problem() {
  case " $IGNORED " in *" $1 "*) level=warning ;; *) level=error problems=$((problems + 1)) ;; esac
  say "$level: $2"
  say "  hint: $3"
}

check_owner() {
  IS_JOINED=
  [ -f $STATE/owner ] || return 0
  read -r id cluster node role <$STATE/owner
  [ "$id" = "$CLUSTER_ID" ] || stop "this machine belongs to another cluster, named $cluster" "take it out of that one first."
  [ -f $STATE/enrolled ] || [ ! -f $STATE/files ] || stop "garboard manages this node over SSH" "use \`garboard apply\`."
  was=$(sed -n 's/^NODE_ADDRESS=//p' $CONFIG/node.env 2>/dev/null || true)
  [ "$role ${NAME:-$node} ${ADDRESS:-$was}" = "$ROLE $node ${was:-$ADDRESS}" ] ||
    stop "this machine is the $role $node at $was" "to change that, expel it, and run bootstrap.sh --reset first."
  NAME=$node ADDRESS=${ADDRESS:-$was}
  SECOND_ADDRESS=${SECOND_ADDRESS:-$(sed -n 's/^SECOND_ADDRESS=//p' $CONFIG/node.env 2>/dev/null || true)}
  [ ! -f $STATE/done/joined ] || IS_JOINED=yes
  [ "$CREATED" -ge "$(cat $STATE/enrolled 2>/dev/null || echo 0)" ] ||
    stop "this machine has had a newer bundle" "make a new one with \`garboard bundle\`."
}

choose_identity() {
  NAME=$(echo "${NAME:-$(hostname)}" | tr '[:upper:]' '[:lower:]')
  label='[a-z0-9]([a-z0-9-]*[a-z0-9])?'
  if [ ${#NAME} -gt 63 ] || [ "$(echo "$NAME" | grep -Ex "$label(\\.$label)*" | grep -v ^localhost | head -n 1)" != "$NAME" ]; then
    stop "\"$NAME\" cannot be a node's name" "give one with --name: letters, digits, dashes and dots."
  fi
  ADDRESS=${ADDRESS:-$(ip route get "${PLANES%% *}" 2>/dev/null | sed -n 's/.* src \([^ ]*\).*/\1/p')}
  DEVICE=$(device_of "$ADDRESS")
  [ -n "$DEVICE" ] || stop "this machine has no address ${ADDRESS:-that leads to the control planes}" "name one with --address."
  [ "$(family_of "$ADDRESS")" = "$(family_of "${PLANES%% *}")" ] ||
    stop "$ADDRESS is not of the cluster's IP family" "name another with --address."
  [ "$FAMILIES" = 2 ] || { SECOND_ADDRESS= && return 0; }
  SECOND_ADDRESS=${SECOND_ADDRESS:-$(fact "address $DEVICE" | cut -d/ -f1 | while read -r one; do
    [ "$(family_of "$one")" = "$(family_of "$ADDRESS")" ] || echo "$one"
  done)}
  [ -z "$SECOND_ADDRESS" ] || { [ -n "$(device_of "$SECOND_ADDRESS")" ] && [ "$(family_of "$SECOND_ADDRESS")" != "$(family_of "$ADDRESS")" ]; } ||
    stop "it is not clear which is this machine's address of the second IP family" "name it with --second-address."
}
family_of() { case $1 in *:*) echo 6 ;; *) echo 4 ;; esac }
device_of() { fact address | WANTED=$1 awk -F'[ /]' '$2 == ENVIRON["WANTED"] { print $1; exit }'; }

# The bundle has the node's files for every kind of machine. Its words come in the order of `profiles`.
choose_profile() {
  case $(uname -m) in x86_64) architecture=amd64 ;; aarch64) architecture=arm64 ;; *) architecture=$(uname -m) ;; esac
  case " $(fact os-id) $(fact os-like) " in *" debian "* | *" ubuntu "*) PACKAGES=deb ;; *) PACKAGES=rpm ;; esac
  is_usable() { [ -n "$1" ] && ! echo "$1" | grep -qE '^(127\.|::1$)'; }
  if is_usable "$(fact nameserver)"; then resolver=own; elif is_usable "$(fact upstream-nameserver)"; then resolver=upstream; else resolver=none; fi
  limits=$(((0x$(fact capabilities) >> 24) & 1))
  key="$architecture $PACKAGES $(fact container | grep -c . || true) $limits $(fact cgroup | cut -c 1) $resolver"
  key="$key $(fact network-manager | grep -c . || true) $(echo "$SECOND_ADDRESS" | grep -c . || true)"
  # shellcheck disable=SC2046
  set -- $(sed -n "s/^$key //p" "$BUNDLE/profiles")
  [ $# = 2 ] || stop "this machine is $architecture, which the bundle is not for" "add it to the image's architectures."
  FILES=$BUNDLE/lists/$1 LAYERS=$BUNDLE/lists/$2
}

preflight() {
  has_fact systemd yes || problem - "it does not run systemd" "use a machine that does."
  [ -z "$(fact missing)" ] || problem - "it lacks $(fact missing | xargs)" "install the packages that have them."
  case " $(fact os-id) $(fact os-like) " in
    *" debian "* | *" ubuntu "* | *" rhel "* | *" fedora "* | *" centos "*) ;;
    *) problem os "it runs $(fact os-name)" "use Debian, Ubuntu, RHEL or a relative." ;;
  esac
  for controller in cpu cpuset memory pids; do
    fact cgroup | grep -qw $controller || problem cgroups "it lacks the cgroup controller $controller" "turn it on in the kernel's command line."
  done
  for feature in $(fact no-feature); do
    [ "$feature $NETWORK_PLUGIN" = "vxlan none" ] || problem - "its kernel lacks $feature" "install the kernel's modules package."
  done
  ! fact sysctl | grep -vE '^net\.(bridge|netfilter)\..* absent$' | grep . >"$WORK/why" ||
    problem - "it cannot set $(xargs <"$WORK/why")" "check the group's sysctls."
  ! fact mount | grep -E '^(etc .*[ ,]ro|(opt|bin|lib) .*[ ,](ro|noexec))(,|$)' >"$WORK/why" ||
    problem - "a folder that it needs is mounted ro or noexec: $(cut -d' ' -f1 "$WORK/why" | xargs)" "mount it without that."
  [ "$(fact cpus)" -ge "$LEAST_CPUS" ] || problem cpu "it has $(fact cpus) CPU" "its role needs $LEAST_CPUS."
  [ "$(fact memory)" -ge $((LEAST_MEMORY / 1024)) ] || problem memory "it has too little memory" "its role needs $((LEAST_MEMORY / 1000000)) MB."
  ! has_fact selinux enforcing || problem selinux "SELinux is enforcing" "make it permissive."
  if [ ! -f $STATE/owner ]; then
    [ "$(fact 'mount lib' | cut -d' ' -f1)" -ge "$LEAST_DISK" ] || problem disk "/var/lib is too full" "it needs $((LEAST_DISK / 1000000)) MB."
    [ -z "$(fact trace)" ] || problem - "it is part of a Kubernetes cluster already" "reset it with that cluster's own tool."
    ! grep -qxE 'active (docker|crio)|containers running' "$WORK/facts" || problem - "it runs containers" "stop them and their engine."
    for leftover in $(fact override | cut -d' ' -f2); do
      cut -d' ' -f5- "$FILES" | grep -qxF -- "$leftover" ||
        problem leftovers "$leftover changes how the kubelet or containerd starts" "remove it, or list it in the group's files."
    done
    for port in $PORTS; do
      ! has_fact tcp "$(printf %04X "$port")" || problem ports "port $port is in use" "\`ss -lnpt\` shows by what."
    done
  fi
  [ "$problems" = 0 ] || stop "it is not fit to be a node"
}

# Sets `layer` to the file of a digest. A thin bundle fetches it.
fetch() {
  layer=$BUNDLE/blobs/${1#sha256:}
  [ -n "$BASE_URL" ] || return 0
  layer=$WORK/${1#sha256:}
  [ ! -f "$layer" ] || return 0
  # The URL may hold a password, so it goes on standard input.
  url=$BASE_URL/blobs/sha256/${1#sha256:}
  if command -v curl >/dev/null; then
    echo "url = \"$url\"" | curl --config - --fail --silent --show-error --location --retry 5 --output "$layer"
  else
    command -v wget >/dev/null || stop "a thin bundle needs curl or wget" "install one, or use a full bundle."
    echo "$url" | wget --quiet --input-file - --tries 5 --output-document "$layer"
  fi || stop "the layer $1 could not be fetched" "unpack the cluster image's archive at the bundle's URL."
  [ "$(sha256sum <"$layer")" = "${1#sha256:}  -" ] || stop "the layer $1 does not match its hash" "unpack the cluster image's archive there again."
}

# Lists in $WORK/due the layers that the machine lacks, and has them all at hand.
gather_layers() {
  while read -r kind name digest first second rest; do
    case $kind in
      files) has_fact layer "$name" "$digest" && continue ;;
      container) has_fact imported "$first" "$second" && has_fact container-image "$first" "$second" && continue ;;
      seed) has_fact seed "$digest" served && continue ;;
    esac
    fetch "$digest"
    echo "$kind $name $digest $first $second $rest"
  done <"$LAYERS" >"$WORK/due"
}

# The cluster is asked whether it takes this bundle, by a kubectl that is not installed.
unpack_kubectl() {
  KUBECTL=/usr/local/bin/kubectl
  grep -q '^files kubectl ' "$WORK/due" || return 0
  KUBECTL=$WORK/tools$KUBECTL
  mkdir "$WORK/tools"
  fetch "$(awk '$2 == "base" { print $3 }' "$LAYERS")"
  tar -xzf "$layer" -C "$WORK/tools"
  fetch "$(awk '$2 == "kubectl" { print $3 }' "$LAYERS")"
  own=$WORK/tools/opt/garboard
  if grep -q '^files kubectl .* zstd ' "$LAYERS"; then env "$own"/lib/ld-linux* --library-path "$own/lib" "$own/bin/zstd" -dc; else gzip -dc; fi <"$layer" |
    tar -xf - -C "$WORK/tools"
}

find_peer() {
  for PEER in $PLANES $(cat $STATE/seen-control-planes 2>/dev/null || true); do
    as_guest --request-timeout 5s get --raw "/api/v1/namespaces/kube-system/secrets/garboard-bundle-$BUNDLE_ID" >"$WORK/secrets" 2>"$WORK/why" && return 0
    ! grep -qE 'Unauthorized|NotFound|Forbidden|provide credentials' "$WORK/why" ||
      stop "the cluster no longer takes this bundle: it has expired or was revoked" "make a new one with \`garboard bundle\`."
  done
  stop "no control plane answers ($(tail -n 1 "$WORK/why"))" "open port $API_PORT on them to this machine, and check its clock."
}

check_name() {
  taken=$(as_guest get node "$NAME" --ignore-not-found --output 'jsonpath={.status.nodeInfo.machineID}') || stop "the cluster cannot be asked"
  if [ -z "$IS_JOINED" ]; then
    [ -z "$taken" ] || { [ "$taken" = "$(fact machine-id)" ] && [ -f $STATE/owner ]; } ||
      stop "the cluster has a node $NAME already" "give another with --name, or remove that one with \`garboard bundle expel\`."
    case " $PLANES " in *" $ADDRESS "*) [ -f $STATE/owner ] || stop "a control plane has the address $ADDRESS" "expel it, and make a new bundle." ;; esac
  elif [ -z "$taken" ] && [ -f $STATE/done/verified ]; then
    stop "the node $NAME has been removed from the cluster" "run bootstrap.sh --reset, and then this again."
  fi
}
