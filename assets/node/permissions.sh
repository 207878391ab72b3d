#!/bin/sh
# Keeps the files that kubeadm and the kubelet write for root alone, and etcd's folder for the account etcd. "check"
# prints what is not so; "undo" gives the folder back and removes the account, if this script made it.
set -eu
export LC_ALL=C
# Each line is "root PATH" or "etcd PATH".
FOLDERS=/etc/kubernetes/bootstrap/private-folders
NOTES=/var/lib/garboard/found/permissions

folder_of() { [ ! -f $FOLDERS ] || while read -r owner path; do [ "$owner" != "$1" ] || echo "$path"; done <$FOLDERS; }
LOGS=$(folder_of root) DATA=$(folder_of etcd)

loose_files() {
  set -- /var/lib/kubelet/config.yaml ${LOGS:+"$LOGS"}
  for name in admin super-admin controller-manager scheduler kubelet; do set -- "$@" /etc/kubernetes/$name.conf; done
  for name in etcd kube-apiserver kube-controller-manager kube-scheduler; do set -- "$@" /etc/kubernetes/manifests/$name.yaml; done
  for name in apiserver apiserver-kubelet-client apiserver-etcd-client front-proxy-client etcd/server etcd/peer \
    etcd/healthcheck-client; do
    set -- "$@" /etc/kubernetes/pki/$name.key
  done
  find -H "$@" -maxdepth 0 \( -perm /077 -o ! -uid 0 -o ! -gid 0 \) 2>/dev/null || true
}

# By number, since another account may have the same one.
data_is_loose() {
  [ -n "$DATA" ] && [ -d "$DATA" ] || return 1
  [ "$(find -H "$DATA" -maxdepth 0 -user etcd -group etcd ! -perm /077 2>/dev/null)" != "$DATA" ]
}

# edit_accounts COMMAND...: these tools overwrite the backups of the account files, which are the operator's.
edit_accounts() {
  for name in passwd shadow group gshadow subuid subgid; do [ ! -f /etc/$name- ] || cp -p /etc/$name- $NOTES/; done
  status=0
  "$@" || status=$?
  for name in passwd shadow group gshadow subuid subgid; do
    if [ -f $NOTES/$name- ]; then cp -p $NOTES/$name- /etc/ && rm $NOTES/$name-; else rm -f /etc/$name-; fi
  done
  return $status
}

knows() { getent "$1" etcd >/dev/null; }

# Each note is written first, so that an interrupted run leaves no account behind.
add_account() {
  knows group || { : >$NOTES/made-group && groupadd --system etcd; } || return 1
  knows passwd || { : >$NOTES/made-user &&
    useradd --system --no-log-init --gid etcd --no-create-home --home-dir /nonexistent --shell /sbin/nologin etcd; }
}

remove_account() {
  # userdel would take a group of the user's name along, whoever made it.
  if [ -f $NOTES/made-user ] && knows passwd; then { [ -f $NOTES/made-group ] || usermod --gid 0 etcd; } && userdel etcd; fi
  if [ -f $NOTES/made-group ] && knows group; then groupdel etcd; fi
}

give_data_to_etcd() {
  # All of a new host's steps wait for its settings, so the account is left to the step that makes the folder.
  [ -d "$DATA" ] || return 0
  mkdir -p $NOTES
  # This copy does the undoing if the node's config drops the script.
  cmp -s "$0" $NOTES/undo.sh || { cp "$0" $NOTES/undo.new && mv $NOTES/undo.new $NOTES/undo.sh; }
  { knows passwd && knows group; } || edit_accounts add_account ||
    { echo "the account etcd cannot be made. Give the host a user and a group of that name" >&2; exit 1; }
  data_is_loose || return 0
  [ -s $NOTES/owner ] || stat -L -c '%u:%g %n' "$DATA" >$NOTES/owner
  chown etcd:etcd "$DATA"
  chmod go-rwx "$DATA"
}

undo() {
  [ -d $NOTES ] || return 0
  if [ -s $NOTES/owner ] && read -r owner path <$NOTES/owner && [ -d "$path" ]; then chown "$owner" "$path"; fi
  edit_accounts remove_account || echo "left the account etcd: it is in use" >&2
  rm -f $NOTES/*
  rmdir $NOTES
}

if [ "$0" = $NOTES/undo.sh ]; then
  [ "$1" = check ] || undo
  exit 0
fi
case $1 in
  apply)
    # The step that makes etcd's folder may run this at the same time.
    exec 5<"$0"
    flock 5
    [ -z "$LOGS" ] || mkdir -p "$LOGS"
    loose_files | while read -r path; do chown 0:0 "$path" && chmod go-rwx "$path"; done
    if [ -n "$DATA" ]; then give_data_to_etcd; else undo; fi
    ;;
  check)
    loose_files | while read -r path; do echo "$path is not for root alone"; done
    ! data_is_loose || echo "$DATA is not for the account etcd alone"
    ;;
  undo) undo ;;
esac
