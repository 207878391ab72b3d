#!/bin/sh
# The kubelet's start condition. It fails only if the cluster says that this host was removed: admission keeps such a
# host from registering, but it could still read and run the pods of a new host that has its name.
# An API that does not answer is no objection, since a cluster must come back from a power cut.
[ -e /var/lib/garboard/done/joined ] || exit 0
read -r _ _ node _ </var/lib/garboard/owner
read -r machine </etc/machine-id
answer=$(
  printf '{"apiVersion":"v1","kind":"Node","metadata":{"name":"%s"},"status":{"nodeInfo":{"machineID":"%s"}}}' "$node" "$machine" |
    timeout 3 /usr/local/bin/kubectl --kubeconfig /etc/kubernetes/kubelet.conf create --raw '/api/v1/nodes?dryRun=All' -f - 2>&1
)
case $answer in
  *host-was-removed.garboard*)
    echo "This host was removed from its cluster. To use it again, list it in the cluster file and apply."
    exit 1
    ;;
esac
