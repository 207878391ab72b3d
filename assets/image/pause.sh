#!/bin/sh
# Holds a pod's namespaces open. `kubeadm upgrade` tries the image with -v and expects it to end.
case ${1:-} in
  -v) exec /bin/catatonit --version ;;
  *) exec /bin/catatonit -P ;;
esac
