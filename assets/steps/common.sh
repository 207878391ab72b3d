# shellcheck shell=sh disable=SC2034
# Goes before every script in this folder. They run as root, and each is safe to run again after stopping anywhere.
set -eu
umask 022
cd /
export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/garboard/bin
unset KUBECONFIG HTTP_PROXY HTTPS_PROXY http_proxy https_proxy

STATE=/var/lib/garboard
CONFIG=/etc/kubernetes/bootstrap
SCRIPTS=/opt/garboard/scripts
PKI=/etc/kubernetes/pki
# Exists only during an update, with what a rollback needs.
UNDO=/opt/garboard/undo
REGISTRY=/var/lib/garboard-registry
RELAY=/var/lib/garboard-relay
# The digest of standard input, if it has been checked already.
VERIFIED=
WANTS=/etc/systemd/system/multi-user.target.wants
MANIFESTS=/etc/kubernetes/manifests
# In the order in which they start.
STATIC_PODS="etcd kube-apiserver kube-controller-manager kube-scheduler"
# What etcd keeps in a member's folder. The log comes last, because a folder that has one counts as a member's.
ETCD_FILES='snap/db snap/db.tmp* snap/tmp[0-9]* snap/[0-9]*.snap snap/[0-9]*.snap.db snap/[0-9]*.snap.broken
  wal/[0-9].tmp wal/[0-9]*.wal.broken wal/[0-9]*.wal'

waiting() { echo "garboard-waiting: $*" >&2; }

# quote: passes on the end of a log, to be shown with the error that follows.
quote() { tail -n 12 | cut -c 1-400 | sed 's/^/garboard-quote: /' >&2; }
quote_unit() { journalctl --unit "$1" --lines 12 --output cat --no-pager 2>/dev/null | quote; }

# fail MESSAGE [HINT [STATUS]]: status 75 asks for another try.
fail() {
  echo "garboard-error: $1" >&2
  [ -z "${2:-}" ] || echo "garboard-hint: $2" >&2
  exit "${3:-1}"
}

# lock NAME: waits for the same work from a run that was killed, whose scripts may still be going.
lock() {
  exec 8>>/run/garboard.lock 9>>"/run/garboard-$1.lock"
  flock -s 8
  flock -n 9 || { waiting "an earlier run's work on this host"; flock 9; }
  [ -f "$STATE/owner" ] || fail "it is no longer part of the cluster" "run apply again."
}

# Ubuntu has uutils in place of GNU's coreutils from 25.10. Its programs are links to one large binary.
UUTILS='' PER_FILE=--
if [ -L "$(command -v sync)" ]; then case $(sync --version 2>&1) in *GNU*) ;; *) UUTILS=yes PER_FILE=-d ;; esac; fi

# flush PATH...: writes these files or folders to disk. The sync of uutils flushes every filesystem unless it gets -d,
# and so would hang on a dead NFS mount.
flush() { sync "$PER_FILE" "$@"; }

achieved() { : >"$STATE/done/$1" && flush "$STATE/done"; }
has() { [ -e "$STATE/done/$1" ]; }

# dirty TARGETS: notes, before a change is made, what must restart because of it. Commas separate them; "-" is none.
# A marker that this script has flushed, and that is still there, is not flushed again.
FLUSHED=,
dirty() {
  targets_left=$1, is_flushed=yes
  while [ -n "$targets_left" ]; do
    marker_name=${targets_left%%,*} targets_left=${targets_left#*,}
    [ "$marker_name" != - ] || continue
    case $FLUSHED in *",$marker_name,"*) [ -e "$STATE/dirty/$marker_name" ] || is_flushed=no ;; *) is_flushed=no ;; esac
    : >"$STATE/dirty/$marker_name"
    [ ! -d "$UNDO" ] || echo "$marker_name" >>"$UNDO/parts"
  done
  [ "$is_flushed" = yes ] || flush "$STATE/dirty"
  FLUSHED=$FLUSHED$1,
}
clean() { rm -f "$STATE/dirty/$1" && flush "$STATE/dirty"; }

exists() { [ -e "$1" ] || [ -L "$1" ]; }

# A path list is one string, with "/." before each path and "/./" at its end. No resolved path holds "/./", so any name
# is safe in it, and a lookup starts no process.
is_listed() { case $2 in *"/.$1/./"*) ;; *) return 1 ;; esac; }
leads_to_listed() { case $2 in *"/.$1/"*) ;; *) return 1 ;; esac; }

# Prints the mount points as a path list. Device numbers would not show a bind mount of the same disk. The kernel also
# lists mounts that a later one has covered, which no path leads to.
mount_points() {
  awk '
    function is_covered(id,    above) {
      if (!(id in point) || parent[id] == id) return 0
      for (above = point[id]; sub(/\/[^\/]*$/, "", above) && above != "";) if ((parent[id], above) in mounted) return 1
      return is_covered(parent[id])
    }
    { parent[$1] = $2; point[$1] = $5; mounted[$2, $5] }
    END {
      for (id in point) {
        if (point[id] == "/" || is_covered(id)) continue
        path = point[id]
        gsub(/\\040/, " ", path); gsub(/\\011/, "\t", path); gsub(/\\012/, "\n", path)
        count = split(path, piece, /\\134/)
        printf "/.%s", piece[1]
        for (i = 2; i <= count; i++) printf "\\%s", piece[i]
      }
      printf "/./"
    }' /proc/self/mountinfo
}

# remove_tree PATH...: the only recursive delete on a host. It resolves the links that lead to each path, and follows
# none from there on. Mounts stay, as do the paths in the list SPARED, and the folders that lead to either.
SPARED=
remove_tree() (remove_paths "$@")
remove_paths() {
  mounts=
  for path; do
    case $path in '' | [!/]* | */ | */. | */.. | //*) fail "refusing to delete \"$path\"" ;; esac
    exists "$path" || continue
    [ -n "$mounts" ] || mounts=$(mount_points) || fail "the mounts cannot be listed" "mount /proc."
    cd -P "${path%/*}/" || exit
    remove_entry "$path" "${PWD%/}/${path##*/}"
  done
}

# remove_entry PATH RESOLVED_PATH
remove_entry() {
  if is_listed "$2" "$mounts"; then
    echo "left $1: it is a mount point" >&2
  elif leads_to_listed "$2" "$mounts" || leads_to_listed "$1" "$SPARED"; then
    [ -d "$2" ] && [ ! -L "$2" ] || return 0
    for child in "$2"/* "$2"/.[!.]* "$2"/..?*; do remove_entry "$1/${child##*/}" "$child"; done
    is_listed "$1" "$SPARED" || rmdir -- "$2" 2>/dev/null || true
  elif exists "$2" && ! refusal=$(remove_on_device "$2" 2>&1); then
    printf '%s\n' "$refusal" >&2
    # These come from mounts too, such as one that is seen only by another path, and would come at every try.
    ! printf '%s\n' "$refusal" | grep -qvE '(resource busy|Read-only file system|on a different device)$' ||
      fail "$1 cannot be deleted" "remove what protects it, and try again."
  fi
}

# The rm of uutils takes --one-file-system, and ignores it. find also reports each folder above what it had to leave.
remove_on_device() {
  [ -n "$UUTILS" ] || { rm -rf --one-file-system -- "$1"; return; }
  ! find "$1" -xdev -ignore_readdir_race -delete 2>&1 | grep -v 'Directory not empty$'
}

# replace PATH COMMAND...: replaces a file whole or not at all. The command writes a draft, whose path is added as its
# last argument. The kubelet skips names that start with a dot.
replace() {
  replaced=$1 draft=${1%/*}/.garboard-draft.$$
  shift
  # mv refuses two names of one file, as an interrupted attempt leaves them.
  # shellcheck disable=SC3013
  if "$@" "$draft" && { [ ! -L "$draft" ] && [ ! -L "$replaced" ] && [ "$draft" -ef "$replaced" ] || mv -fT -- "$draft" "$replaced"; }; then
    [ ! -e "$draft" ] || rm -f -- "$draft"
  else
    rm -f -- "$draft"
    return 1
  fi
}

# Asked to copy a link, the cp of uutils gives the link's mode to the file that it leads to.
copy() {
  if [ -n "$UUTILS" ] && [ -L "$1" ]; then
    rm -f -- "$2" && ln -s -- "$(readlink -- "$1")" "$2" && chown -h -- "$(stat -c %u:%g -- "$1")" "$2"
  else
    cp -a --remove-destination -- "$1" "$2"
  fi
}
link_or_copy() { ln -T -- "$1" "$2" 2>/dev/null || copy "$1" "$2"; }

# keep PATH [link]: during an update, saves what is there, or that nothing is, for a rollback. A link will do for a
# file that is replaced and never written to.
keep() {
  [ -d "$UNDO" ] && ! grep -qxF -- "$1" "$UNDO/paths" || return 0
  if exists "$1"; then
    mkdir -p "$UNDO/root${1%/*}"
    if [ $# = 2 ]; then replace "$UNDO/root$1" link_or_copy "$1"; else replace "$UNDO/root$1" copy "$1"; fi
    [ -L "$1" ] || flush "$UNDO/root$1"
  fi
  printf '%s\n' "$1" >>"$UNDO/paths"
  flush "$UNDO/paths"
}

# make_folder PATH: like mkdir -p, noting each folder that it makes.
make_folder() {
  [ ! -d "$1/" ] || return 0
  make_folder "${1%/*}"
  printf '%s\n' "$1" >>"$STATE/folders"
  mkdir -p "$1"
}

# remember PATH: keeps what is there, the first time only, for `restore`.
remember() {
  # With nothing to keep, a second line for the path does no harm, and a search would start a process.
  if exists "$1" || [ -d "$UNDO" ]; then ! grep -qsxF -- "$1" "$STATE/touched" || return 0; fi
  keep "$STATE/touched"
  keep "$STATE/originals$1"
  keep "$1"
  if exists "$1"; then
    mkdir -p "$STATE/originals${1%/*}"
    replace "$STATE/originals$1" copy "$1"
    [ -L "$1" ] || flush "$STATE/originals$1"
  fi
  printf '%s\n' "$1" >>"$STATE/touched"
}

# put_back PATH COPY: with no such copy, there was no file. A folder or a mount that is there now is somebody else's.
put_back() {
  [ ! -d "$1" ] || [ -L "$1" ] || return 0
  if exists "$2"; then
    mkdir -p "${1%/*}/"
    replace "$1" copy "$2" || is_listed "$(realpath -- "${1%/*}/")/${1##*/}" "$(mount_points)"
  else
    remove_tree "$1"
  fi
}

restore() { put_back "$1" "$STATE/originals$1"; }

# release_path PATH LIST: restores a path that the list no longer has, unless a layer with another list has it now.
release_path() {
  ! find "$STATE/layers" -name 'files-*.list' ! -path "$2" -exec cat {} + | grep -qxF -- "$1" || return 0
  [ "$2" = "$STATE/files" ] || ! cut -d' ' -f4- "$STATE/files" | grep -qxF -- "$1" || return 0
  case $1 in /opt/garboard/*) ;; *) grep -qxF -- "$1" "$STATE/touched" || return 0 ;; esac
  for kept in "$1" "$STATE/touched" "$STATE/originals$1"; do keep "$kept"; done
  restore "$1"
  # From now on the path is the user's again.
  replace "$STATE/touched" copy_without "$1" "$STATE/touched"
  rm -f -- "$STATE/originals$1"
}

# copy_without LINE SOURCE TARGET
copy_without() { line=$1 awk '$0 != ENVIRON["line"]' "$2" >"$3"; }

has_digest() { [ "$(sha256sum)" = "${1#sha256:}  -" ]; }

# shellcheck disable=SC2086
unpack() { $1 | { tar -xmf - -b 128 -C "$2" --no-same-owner && cat >/dev/null; }; }

# receive DIGEST DECOMPRESSOR FOLDER NAME: unpacks a tar from standard input into FOLDER/root, and checks it.
receive() {
  mkdir -p "$3/root"
  unpacked=yes
  if [ "$VERIFIED" = "$1" ]; then
    echo "${1#sha256:}" >"$3/sum"
    unpack "$2" "$3/root" || unpacked=no
  else
    mkfifo "$3/copy"
    sha256sum <"$3/copy" >"$3/sum" &
    tee "$3/copy" | unpack "$2" "$3/root" || unpacked=no
    wait
  fi
  if [ "$unpacked" = no ] && [ "$(stat -f -c %a "$3")" -lt 256 ]; then fail "could not unpack $4" "make room in ${3%/*}."; fi
  read -r sum _ <"$3/sum"
  [ "sha256:$sum" = "$1" ] || fail "$4 arrived damaged" "" 75
  [ "$unpacked" = yes ] || fail "could not unpack $4"
}

close_relay() {
  has sharing || return 0
  systemctl stop garboard-relay 2>/dev/null || true
  [ ! -f "$RELAY/relay.sh" ] || sh "$RELAY/relay.sh" close
  remove_tree "$RELAY" "$STATE/done/sharing"
}

# put SOURCE PATH MODE
put() {
  keep "$2"
  make_folder "${2%/*}"
  replace "$2" install_synced "$3" "$1"
}
install_synced() { install -m "$1" -- "$2" "$3" && flush "$3"; }

# relabel LIST...: gives the listed paths the SELinux labels that the policy has for them. They come with that of the
# folder in which they were made. restorecon runs confined, and may not read the lists itself.
relabel() {
  [ -e /sys/fs/selinux/enforce ] && command -v restorecon >/dev/null || return 0
  cat "$@" 2>/dev/null | tr '\n' '\0' | xargs -0r restorecon -i 6>&- 7>&- 8>&- 9>&- || true
}

# Size, time and mode stand in for the digest of large files, which would take seconds to read.
describe_files() { xargs -rd '\n' stat -c '%s %Y %a %n'; }

enable_unit() {
  make_folder "$WANTS"
  remember "$WANTS/$1.service"
  ln -sfn "/etc/systemd/system/$1.service" "$WANTS/$1.service"
}

# With cgroup v1, systemd can move a pod's pause process out of its devices cgroup. runc then finds no process there, and a
# containerd that starts takes the pod for dead. So each is put back first.
restart_unit() {
  if [ "$1" = containerd ] && [ -d /sys/fs/cgroup/devices ]; then
    for pid_file in /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/init.pid; do
      pid=$(cat "$pid_file") && own=$(sed -n 's/^[0-9]*:name=systemd://p' "/proc/$pid/cgroup") &&
        case $own in */cri-containerd-*) mkdir -p "/sys/fs/cgroup/devices$own" && echo "$pid" >"/sys/fs/cgroup/devices$own/cgroup.procs" ;; esac
    done 2>/dev/null || true
  fi
  systemctl reset-failed "$1" 2>/dev/null || true
  systemctl restart "$1"
}

# within SECONDS COMMAND...: tries the command until it succeeds or the time is up.
within() {
  IFS=. read -r uptime _ </proc/uptime
  give_up=$((uptime + $1))
  shift
  until "$@"; do
    IFS=. read -r uptime _ </proc/uptime
    [ "$uptime" -lt "$give_up" ] || return 1
    # Writing to a connection that is gone ends this script.
    printf '\n' >&7
    sleep "${PAUSE:-0.25}"
  done
}
exec 7>&1

# The file may begin with blocks that only the API proxy needs.
trusted_cas() { sed -n '/BEGIN CERTIFICATE/,$p' "$CONFIG/ca.crt"; }

# briefly PROGRAM ARGUMENTS...: a Go program that soon ends spends a third of its time collecting garbage and waking threads.
briefly() { GOGC=400 GOMAXPROCS=1 command "$@"; }

listens() { busybox nc -w 1 "$1" "$2" -e /bin/true 2>/dev/null; }
busybox() { /opt/garboard/bin/busybox "$@"; }
