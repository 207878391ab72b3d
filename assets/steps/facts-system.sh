# shellcheck shell=sh
# The facts of a host's kernel modules and settings, and of its network services.

# Every module that some cluster needs. A name after a slash is the same module's in an older kernel.
MODULES='overlay br_netfilter nf_conntrack bridge veth vxlan dummy nf_tables nft_compat nft_chain_nat/nft_chain_nat_ipv4
  ip_tables iptable_nat ipt_REJECT xt_MASQUERADE/ipt_MASQUERADE xt_addrtype xt_comment xt_conntrack xt_mark xt_nat xt_statistic
  nft_ct nft_fib nft_masq nft_nat nft_numgen nft_reject ip_set xt_set ip_vs'

# A module may be loaded, built in, or there to be loaded. The kernel's index tells the last two apart from a missing one.
# Without it, as in a container, only a few modules show whether they are there.
module_facts() {
  read -r release </proc/sys/kernel/osrelease
  shown=
  for module in overlay nf_conntrack vxlan; do [ ! -e /sys/module/$module ] || shown="$shown $module"; done
  [ ! -e /proc/sys/net/bridge ] || shown="$shown br_netfilter"
  [ ! -e /proc/sys/net/netfilter/nf_conntrack_max ] || shown="$shown nf_conntrack"
  wanted=$MODULES awk -v folder="/lib/modules/$release" -v shown="$shown" '
    function from(path) { return (getline <path) > 0 }
    function name_of(path) { sub(/.*\//, "", path); sub(/\.ko.*/, "", path); gsub(/-/, "_", path); return path }
    BEGIN {
      for (i = split(shown, list); i > 0; i--) present[list[i]]
      while (from("/proc/filesystems")) if ($NF == "overlay") present["overlay"]
      while (from("/proc/modules")) present[$1]
      while (from(folder "/modules.builtin")) { hasIndex = 1; present[name_of($1)] }
      while (from(folder "/modules.dep")) { hasIndex = 1; loadable[name_of($1)] }
      for (i = 1; i < ARGC; i++)
        while (from(ARGV[i])) if ($1 == "install" && $3 ~ /(^|\/)(true|false)$/) banned[name_of($2)] = ARGV[i]
      if (!hasIndex) print "no-module-index yes"
      count = split(hasIndex ? ENVIRON["wanted"] : "overlay br_netfilter nf_conntrack vxlan", list)
      for (i = 1; i <= count; i++) {
        names = split(list[i], name, "/")
        if (name[1] in present || name[names] in present) continue
        if (name[1] in banned) print "banned-module", name[1], banned[name[1]]
        else if (name[1] in loadable || name[names] in loadable) continue
        print "no-feature", name[1]
      }
    }' /usr/lib/modprobe.d/*.conf /etc/modprobe.d/*.conf
}

# sysctl_fact NAME: says why it cannot be written, if so. A slash in a name stands for a dot in the file's.
sysctl_fact() {
  file=/proc/sys rest=$1.
  while [ -n "$rest" ]; do
    part=${rest%%.*} rest=${rest#*.}
    while [ "$part" != "${part#*/}" ]; do part=${part%%/*}.${part#*/}; done
    file=$file/$part
  done
  if [ ! -e "$file" ]; then
    echo "sysctl $1 absent"
  elif ! true 2>/dev/null >>"$file"; then
    echo "sysctl $1 read-only"
  fi
}

network_service_facts() {
  [ ! -d /etc/NetworkManager ] || echo "network-manager yes"
  for card in /sys/bus/pci/drivers/vmxnet3/*:*; do [ ! -e "$card" ] || echo "vmxnet3 yes"; done
  # These files outlast a stop of networkd.
  [ -e /run/systemd/netif/state ] || return 0
  echo "networkd yes"
  # Each device's .network file, unless that says itself what a restart keeps.
  awk '
    function from(path) { return (getline <path) > 0 }
    BEGIN {
      for (i = 1; i < ARGC; i++) {
        if (!from(ARGV[i])) continue
        state = "/run/systemd/netif/links/" $1; network = ""; decides = 0
        while (from(state)) if (sub(/^NETWORK_FILE=/, "")) { gsub(/"/, ""); network = $0 }
        close(ARGV[i]); close(state)
        if (network == "" || network ~ /\/00-garboard\.network$/) continue
        while (from(network)) if (/^[ \t]*(KeepConfiguration|CriticalConnection)[ \t]*=/) decides = 1
        close(network)
        split(ARGV[i], part, "/"); sub(/.*\//, "", network)
        if (!decides) print "network-file", part[5], network
      }
    }' /sys/class/net/*/ifindex
}
