# shellcheck shell=sh
# uses: etcdctl
# Reads or changes etcd's members. Arguments: "survey" and maybe "quickly", or those of `etcdctl member`.
if [ "$1" = survey ]; then
  survey "${2:-}" 2>/dev/null || fail "its etcd member has no quorum" "" 75
else
  said=$(etcd_client --command-timeout 10s member "$@" 2>&1) || fail "etcd: $(echo "$said" | sed -n 's/^Error: //p')" "" 75
fi
