# shellcheck shell=sh
# uses: etcdctl
# uses: facts-backups
# uses: facts-system
# uses: volumes
# uses: ../node/firewall
# Prints what garboard needs to know of a host, one "key value" a line, and changes nothing.
# Arguments: the kernel settings that will be written, and runtime=PROGRAM for each program that containerd will run.
# Every plan waits for it, and its time goes to starting processes, so it starts few.
set +e
# Go programs that end at once are slower for collecting garbage, and for starting a thread on each core.
export GOGC=400 GOMAXPROCS=1

# each KEY: puts the key before every line of input.
each() { while IFS= read -r line || [ -n "$line" ]; do printf '%s %s\n' "$1" "$line"; done; }
encoded() { [ -f "$2" ] && printf '%s %s %s\n' "$1" "$(base64 -w0 <"$2")" "${3:-$2}"; }

echo "time $(date +%s)"
(
  # shellcheck disable=SC1091
  if [ -r /etc/os-release ]; then . /etc/os-release; else . /usr/lib/os-release; fi
  printf 'os-id %s\nos-like %s\nos-version %s\nos-name %s\n' "${ID:-}" "${ID_LIKE:-}" "${VERSION_ID:-}" "${PRETTY_NAME:-}"
)
echo "uname $(uname -nrm)"
each machine-id </etc/machine-id
echo "cpus $(nproc)"
tables=$(awk '
  function from(path) { return (getline <path) > 0 }
  # The kernel lists the TCP sockets that listen first, and takes long over the rest.
  function ports(kind, path, state) {
    while (from(path)) if ($4 == state) { sub(/.*:/, "", $2); print kind, $2 } else if (kind == "tcp" && $1 != "sl") return
  }
  function servers(key, path) { while (from(path)) if ($1 == "nameserver") print key, $2 }
  BEGIN {
    while (from("/proc/meminfo")) if ($1 == "MemTotal:") print "memory", $2; else if ($1 == "Hugetlb:") print "huge-memory", $2
    while (from("/proc/self/status")) if ($1 == "CapBnd:") print "capabilities", $2
    while (from("/proc/swaps")) if ($1 != "Filename") print "swap", $0
    if ((getline controllers <"/sys/fs/cgroup/cgroup.controllers") >= 0) print "cgroup 2", controllers
    else {
      while (from("/proc/cgroups")) if ($4 == 1 && $2 != 0) controllers = controllers " " $1
      print "cgroup 1" controllers
    }
    ports("tcp", "/proc/net/tcp", "0A"); ports("tcp", "/proc/net/tcp6", "0A")
    ports("udp", "/proc/net/udp", "07"); ports("udp", "/proc/net/udp6", "07")
    servers("nameserver", "/etc/resolv.conf")
    servers("upstream-nameserver", "/run/systemd/resolve/resolv.conf")
  }')
printf '%s\n' "$tables"
[ -d /run/systemd/system ] && echo "systemd yes"
{ [ -s /run/systemd/container ] || systemd-detect-virt --container --quiet; } && echo "container yes"
# Until a policy is loaded, every process has the label "kernel". The kernel takes only contexts that the policy knows.
if [ -r /sys/fs/selinux/enforce ] && grep -qs : /proc/self/attr/current; then
  each selinux </sys/fs/selinux/enforce
  for context in system_r:container_runtime_t object_r:spc_user_t; do
    printf 'system_u:%s:s0' $context 2>/dev/null >/sys/fs/selinux/context && echo "selinux-context $context"
  done
fi
if [ -r /sys/module/apparmor/parameters/enabled ] && read -r enabled </sys/module/apparmor/parameters/enabled && [ "$enabled" = Y ]; then
  if [ -x /sbin/apparmor_parser ]; then echo "apparmor ready"; else echo "apparmor no-parser"; fi
fi
network_service_facts

for program in awk base64 cmp find flock gzip hostname ip mount sha256sum tar unshare; do
  command -v $program >/dev/null || echo "missing $program"
done

module_facts
for size in /sys/kernel/mm/hugepages/hugepages-*; do
  [ -w "$size/nr_hugepages" ] && echo "huge-pages ${size##*-}"
done
for question; do
  case $question in
    runtime=/*) [ -f "${question#*=}" ] && [ -x "${question#*=}" ] ;;
    runtime=*) command -v "${question#*=}" >/dev/null ;;
    ?*) sysctl_fact "$question" ;;
  esac || printf 'no-runtime %s\n' "${question#*=}"
done

echo "connection $CONNECTION"
{
  for folder in /etc /opt /usr/local/bin /var/lib; do cd -P $folder && echo "folder $folder $PWD"; done
  stat -f -c 'space %n %a %b %S' /etc /opt /usr/local/bin /var/lib
  # With "table all", it lists both families.
  ip -force -oneline -details -batch - <<END
address show scope global
link show
route show table all default
END
  systemctl list-units --type service --state active,reloading --full --plain --no-legend --no-pager
} 2>/dev/null | awk '
  function after(word,    i) { for (i = 1; i < NF; i++) if ($i == word) return $(i + 1) }
  function options_at(path,    i, longest, found) {
    for (i = 1; i <= mounts; i++) {
      if (index(path "/", point[i]) != 1 || length(point[i]) < longest + 0) continue
      longest = length(point[i]); found = options[i]
    }
    return found
  }
  BEGIN {
    while ((getline <"/proc/self/mounts") > 0) {
      options[++mounts] = $4; point[mounts] = $2 == "/" ? "/" : $2 "/"; gsub(/\\040/, " ", point[mounts])
    }
  }
  $1 == "folder" { resolved[$2] = substr($0, length($1 $2) + 3); next }
  $1 == "space" { name = $2; sub(/.*\//, "", name); printf "mount %s %.0f %.0f %s\n", name, $3 * $5, $4 * $5, options_at(resolved[$2]); next }
  /^[0-9]+:/ && $3 ~ /^inet/ { print "address", $2, $4; next }
  /^[0-9]+:/ { sub(/[@:].*/, "", $2); print "link", $2, $5; if ($2 == "garboard0") print "vxlan-port", after("dstport"); next }
  # The unit of ufw is active even while the firewall is off.
  sub(/\.service$/, "", $1) { if ($1 != "ufw") print "active", $1; next }
  after("table") ~ /^(main)?$/ { for (i = 1; i < NF; i++) if ($i == "dev") print "default-route", $(i + 1) }'
[ -f /etc/ufw/ufw.conf ] && grep -q '^ENABLED=yes' /etc/ufw/ufw.conf && echo "active ufw"
firewall_show | each firewall
for unit in "$WANTS"/*.service; do [ -L "$unit" ] && echo "enabled ${unit##*/}"; done

manifests=
for pod in $STATIC_PODS; do manifests="$manifests $MANIFESTS/$pod.yaml"; done
for trace in /etc/kubernetes/kubelet.conf $manifests /etc/rancher/k3s /etc/rancher/rke2 /var/lib/k0s /var/snap/microk8s; do
  [ -e "$trace" ] && echo "trace $trace"
done
for log in /var/lib/etcd/member/wal/*.wal; do [ -e "$log" ] && echo "trace /var/lib/etcd/member/wal" && break; done

# What a host that has yet to join brings with it, and a node may be unable to live with.
if ! has joined; then
  for unit in kubelet containerd; do
    for folder in /etc /run /usr/local/lib /usr/lib /lib; do
      [ $folder != /lib ] || [ ! -L /lib ] || continue
      for path in "$folder/systemd/system/$unit.service.d"/*.conf; do
        case $unit/${path##*/} in kubelet/10-kubeadm.conf | */[*].conf) continue ;; esac
        # One of the same name in /etc hides it.
        [ $folder = /etc ] || [ ! -e "/etc/systemd/system/$unit.service.d/${path##*/}" ] || continue
        sets='ExecStart *='
        [ $unit != kubelet ] || sets="$sets|EnvironmentFile *=|Environment *=.*KUBELET_[A-Z_]*ARGS=.*-"
        grep -qsE "^ *($sets)" "$path" && echo "override $unit $path"
      done
    done
  done
  grep -qs '^ *KUBELET_[A-Z_]*ARGS=.*-' /etc/default/kubelet && echo "override kubelet /etc/default/kubelet"
  for path in /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/cni/net.d/*.json; do [ -f "$path" ] && echo "cni-config $path"; done
  { ip -o -4 route show; ip -o -6 route show; } 2>/dev/null | awk '
    $1 ~ /[.:]/ && !/ proto 77 / { for (i = 2; i < NF; i++) if ($i == "dev") { print "route", $1, $(i + 1); break } }'
  # A forward chain of nftables that lets no new connection through. No rule in another table can overrule it.
  command -v nft >/dev/null && nft list ruleset 2>/dev/null | awk '
    $1 == "table" { family = $2; table = $3 }
    $1 == "chain" { chain = $2; isOpen = 1 }
    / hook forward / && chain != "FORWARD" { isOpen = 0; rule = /policy drop/ ? "policy drop" : ""; next }
    isOpen != 0 || chain == "" { next }
    /(accept|jump|goto|vmap|queue)/ && !/^[ \t]*ct state (established|related|,)+ (counter packets [0-9]+ bytes [0-9]+ )?accept/ { isOpen = 1; next }
    /^[ \t]*(counter packets [0-9]+ bytes [0-9]+ )?(drop|reject)/ { sub(/^[ \t]*(counter packets [0-9]+ bytes [0-9]+ )?/, ""); rule = $0; $0 = "}" }
    $1 == "}" { if (rule) print "closed-chain", family, table, chain, rule; isOpen = 1 }'
fi

if [ ! -f "$STATE/owner" ]; then
  if command -v containerd >/dev/null; then
    containerd --version | each runtime
    grep -qs '^ *disabled_plugins.*cri"' /etc/containerd/config.toml && echo "runtime-note CRI off"
    grep -qs '^ *SystemdCgroup *= *true' /etc/containerd/config.toml || echo "runtime-note cgroupfs driver"
  fi
  grep -qs '^containerd-shim' /proc/[0-9]*/comm && echo "containers running"
  echo "end ok"
  exit 0
fi

each owner <"$STATE/owner"
backup_facts
volume_fact() { [ -e "$1.deleted" ] || echo "volume $1"; }
each_local_volume volume_fact
set --
for folder in /var/lib /var/lib/etcd /var/lib/containerd /var/lib/kubelet; do [ -d $folder ] && set -- "$@" $folder; done
df -Pk "$@" 2>/dev/null | each disks
df -Pi "$@" 2>/dev/null | each inodes
for marker in "$STATE"/done/* "$STATE"/dirty/*; do [ -e "$marker" ] && echo "marker ${marker#"$STATE"/}"; done

if [ -f "$STATE/files" ]; then
  set --
  while IFS= read -r line; do
    printf 'installed %s\n' "$line"
    set -- "$@" "${line#* * * }"
  done <"$STATE/files"
  stat -c 'mode %a %n' -- "$@" 2>/dev/null
  sums=$(sha256sum -- "$@" </dev/null 2>/dev/null)
  printf '%s\n' "$sums" | sed 's/^/sum /'
  # For diffs: small files that were edited, if anyone may read them, and kubeadm's documents.
  printf '%s\n' "$sums" | awk 'FILENAME != "-" { ours[$1]; next } !($1 in ours) { print substr($0, 67) }' "$STATE/files" - |
    while read -r path; do [ -z "$(find "$path" -perm -o=r -size -64k 2>/dev/null)" ] || encoded text "$path"; done
  encoded text "$CONFIG/kubeadm.yaml"
  encoded text "$CONFIG/kubelet.yaml"
fi

# A layer is intact if every file on its list is as it was when it was installed.
cat "$STATE"/layers/*.list 2>/dev/null | describe_files 2>/dev/null | stamps=$(echo "$STATE"/layers/*.digest) awk '
  { now[$0] }
  END {
    for (left = split(ENVIRON["stamps"], stamp); left > 0; left--) {
      if ((getline digest <stamp[left]) <= 0) continue
      layer = stamp[left]
      sub(/\.digest$/, "", layer)
      files = same = 0
      while ((getline line <(layer ".list")) > 0) files++
      while ((getline line <(layer ".stat")) > 0) if (line in now) same++; else files = -1
      close(stamp[left]); close(layer ".list"); close(layer ".stat")
      sub(/.*\//, "", layer)
      if (same == files) print "layer", layer, digest
    }
  }'
for stamp in /opt/garboard/incoming-*/digest; do
  layer=${stamp%/digest}
  [ -f "$stamp" ] && echo "staged ${layer#*/incoming-} $(cat "$stamp")"
done
imported=$(cat "$STATE"/containers/*.digest 2>/dev/null)
set --
while read -r reference digest; do
  [ -n "$reference" ] || continue
  echo "imported $reference $digest"
  set -- "$@" "name==\"$reference\",target.digest==\"$digest\""
done <<END
$imported
END
for stamp in "$STATE"/containers/app-*.digest "$STATE"/layers/files-*.list "$STATE"/layers/packages-*.list; do
  layer=${stamp%.*}
  [ -f "$stamp" ] && echo "added ${layer##*/}"
done
for list in "$REGISTRY"/seeds/*; do
  [ -f "$list" ] || continue
  read -r top link <"$list"
  # It is served if its tag still leads to it, and all its files are there.
  [ "$(cat "$REGISTRY/$link")" = "$top" ] && (cd "$REGISTRY" && sed 1d "$list" | xargs ls >/dev/null) && state=served || state=broken
  echo "seed sha256:${list##*/} $state"
done 2>/dev/null
# Asked for names alone, containerd does not walk through every image to add up its size.
if [ -S /run/containerd/containerd.sock ] && images=$(timeout 10 ctr --connect-timeout 2s -n k8s.io images list -q "$@"); then
  printf '%s\n' "$images" "$imported" | awk '
    NF == 1 { there[$1] } NF == 2 && $1 in there { print "container-image", $0 } END { print "containerd answers" }'
fi

# Files that kubeadm made, where they differ from what it made.
# shellcheck disable=SC2086
awk -v folder="$STATE/rendered/" 'BEGIN {
  for (i = 1; i < ARGC; i++) {
    name = ARGV[i]; sub(/.*\//, "", name)
    made = now = version = ""
    while ((status = getline <(folder name)) > 0) {
      made = made $0 "\n"
      if (version == "" && $1 == "image:") { version = $2; sub(/.*:/, "", version) }
    }
    if (status < 0) continue
    while ((status = getline <(ARGV[i])) > 0) now = now $0 "\n"
    if (status < 0 || now != made) print "differs", ARGV[i]
    if (version != "" && sub(/\.yaml$/, "", name) && name ~ /etcd|apiserver/) print "version", name, version
  }
}' /var/lib/kubelet/config.yaml $manifests | while read -r kind rest; do
  [ "$kind" = differs ] || { echo "$kind $rest" && continue; }
  encoded rendered "$STATE/rendered/${rest##*/}" "$rest"
  encoded edited "$rest"
done
runc --version 2>/dev/null | { read -r _ _ release && echo "version runc $release"; }

# A certificate counts only with its key. Each file follows its name.
set -- kubelet.conf /var/lib/kubelet/pki/kubelet-client-current.pem
[ -s /var/lib/kubelet/pki/kubelet.key ] && set -- "$@" kubelet /var/lib/kubelet/pki/kubelet.crt
for key in "$PKI"/*.key "$PKI"/*/*.key; do
  name=${key%.key}
  case $name in *ca | */sa) ;; *) [ -s "$key" ] && set -- "$@" "${name#"$PKI"/}" "$name.crt" ;; esac
done
for path in /etc/kubernetes/*.conf; do [ -f "$path" ] && set -- "$@" "${path##*/}" "$path"; done
awk 'BEGIN {
  for (i = 1; i < ARGC; i += 2) {
    isInside = 0; body = ""
    while ((getline <(ARGV[i + 1])) > 0) {
      sub(/\r$/, "")
      if ($1 == "client-certificate-data:") print "certificate", $2, ARGV[i]
      else if ($1 == "certificate-authority-data:") print "trust", $2, ARGV[i]
      else if (/^-----BEGIN CERTIFICATE/) isInside = 1
      else if (isInside && /^-----/) { print "bare-certificate", body, ARGV[i]; break }
      else if (isInside) body = body $1
    }
  }
}' "$@"
encoded trust "$PKI/ca.crt" ca.crt
# Listing members needs a quorum. Port 2379 is 094B.
case $tables in *"tcp 094B"*) [ -f "$MANIFESTS/etcd.yaml" ] && etcd_client member list 2>/dev/null | each member ;; esac
[ -f "$STATE/done/system" ] && [ -f "$SCRIPTS/system.sh" ] && sh "$SCRIPTS/system.sh" check | each drift
echo "end ok"
