# shellcheck shell=sh
# Sourced in the checkout by the scripts that start from a fresh machine. Each step is skipped once it is done.

refuse() {
  printf 'error: %s\n  hint: %s\n' "$1" "$2" >&2
  exit 1
}

# set_up [test|soak]
set_up() {
  [ "$(id -u)" = 0 ] || refuse "this needs root, to install packages and make namespaces" "run: sudo $0"
  command -v apt-get >/dev/null || refuse "this needs Debian or Ubuntu" "docs/install.md has what to install elsewhere."
  # su leaves these out.
  PATH=$PWD/build/node/bin:$PATH:/usr/sbin:/sbin
  scripts/install-tools.sh "$@"
  scripts/install-node.sh

  # Local machines cannot load modules. What is still missing after this, their preflight names.
  for module in overlay br_netfilter nf_conntrack vxlan; do
    [ -e /sys/module/$module ] || modprobe $module 2>/dev/null || true
  done

  if [ -z "$(find node_modules/.package-lock.json -newer package-lock.json 2>/dev/null)" ]; then
    echo "installing npm's packages" >&2
    npm ci --include=dev --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error
  fi
}

build_if_changed() {
  program=dist/bin/garboard.cjs
  [ ! -e $program ] || [ -n "$(find src scripts/bundle.js package-lock.json -newer $program)" ] || return 0
  echo "building garboard" >&2
  npm run --silent build
}
