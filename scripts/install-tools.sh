#!/bin/sh
# Installs, through apt, what local clusters and image builds need and this machine lacks. With "test" or "soak", also what
# those need. Needs root only if something is missing.
set -eu
[ -z "${1:-}" ] || command -v micromamba >/dev/null || {
  echo "error: the tests take their servers from conda-forge, with micromamba, which apt does not have" >&2
  echo "  hint: put it on root's PATH, as https://mamba.readthedocs.io describes." >&2
  exit 1
}

packages="openssh-client iproute2 util-linux mmdebstrap debian-archive-keyring patchelf slirp4netns iptables ca-certificates curl"
# Docker's own packages bring a runc that Debian's would replace.
command -v runc >/dev/null || packages="$packages runc"
[ -z "${1:-}" ] || packages="$packages zstd procps shellcheck skopeo strace bsdutils openssl docker-registry tinyproxy-bin git"
[ -z "${1:-}" ] || packages="$packages tmux zsh fish bind9 bind9-dnsutils nftables wireguard-tools wireguard-go tcpdump"
[ "${1:-}" != soak ] || packages="$packages qemu-system-x86 e2fsprogs chromium"
# shellcheck disable=SC2086
exec "$(dirname "$0")/apt-install.sh" $packages
