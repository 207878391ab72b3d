# yaml-language-server: $schema=../schema/cluster.schema.json
apiVersion: garboard/v1
kind: Cluster
metadata:
  name: prod
spec:
  kubernetes: "1.36"
  ssh:
    user: ops
    sudoPassword: { env: SUDO_PASSWORD }
  api:
    names: [api.example.com]
  etcd:
    snapshots: { every: 6h, keep: 10 }
  upgrade:
    maxUnavailable: 25%
  groups:
    - name: control
      role: control-plane
      hosts: [192.0.2.11, 192.0.2.12, "192.0.2.13:2222"]
    - name: workers
      role: worker
      labels: { disk: ssd }
      sysctls: { vm.max_map_count: 262144 }
      hosts:
        - 192.0.2.21
        - address: 198.51.100.7
          nodeAddress: 192.0.2.22
          name: db-1
          taints: ["dedicated=db:NoSchedule"]
          hugePages: { 2Mi: 512 }
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 200
