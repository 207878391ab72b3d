#!/bin/sh
# Prepares a host for plain kubeadm, as its documentation has one do by hand. Argument: the pause image.
set -eu
mkdir -p /etc/containerd /etc/cni/net.d
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$1"
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
END

unit() {
  name=$1
  shift
  printf '%s\n' '[Unit]' StartLimitIntervalSec=0 '[Install]' WantedBy=multi-user.target '[Service]' Restart=always "$@" \
    >"/etc/systemd/system/$name.service"
}
unit containerd Type=notify Delegate=yes KillMode=process ExecStart=/usr/local/bin/containerd
unit kubelet RestartSec=10 EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env \
  "ExecStart=/usr/local/bin/kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
--bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf \$KUBELET_KUBEADM_ARGS"

sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
systemctl enable --quiet containerd kubelet
systemctl start containerd
