#!/bin/sh
# The first process of a local machine. It fences off what belongs to the real machine, then starts systemd.
set -eu

# Only net.* is private to a namespace. The kubelet wants six other settings to have its values, and finds files
# that say they do.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
mkdir /run/sysctls
while read -r setting value; do
  echo "$value" >"/run/sysctls/${setting##*/}"
  mount --bind "/run/sysctls/${setting##*/}" "/proc/sys/$setting"
done <<END
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
END

# The kubelet reads the kernel's log.
ln -s /dev/null /dev/kmsg
mount --make-rshared /
exec /sbin/init </dev/null
