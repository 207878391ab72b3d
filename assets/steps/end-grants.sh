# shellcheck shell=sh
# uses: etcdctl
# Deletes grants' bindings from a restored etcd, before an API server could honour them. Arguments: the ids that stay.
for kind in clusterrolebindings rolebindings; do
  keys=$(etcd_client --command-timeout 30s get "/registry/$kind/" --prefix --keys-only) ||
    fail "its etcd member does not answer" "" 75
  ours=$(printf '%s\n' "$keys" | sed -n '/^[a-z0-9/-]*\/garboard:grant:[a-z0-9]*$/p')
  for key in $ours; do
    case " $* " in *" ${key##*:} "*) continue ;; esac
    etcd_client del "$key" >/dev/null || fail "its etcd member does not answer" "" 75
    echo "deleted $key" >&2
  done
done
