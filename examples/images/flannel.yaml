# Flannel as the pod network. In the cluster file, set `image: flannel:0.27.4` and `network: {plugin: none}`.
apiVersion: garboard/v1
kind: Image
metadata:
  name: flannel:0.27.4
spec:
  kubernetes: "1.35"
  addons:
    - name: flannel
      repo: https://flannel-io.github.io/flannel
      chart: flannel
      version: v0.27.4
      # Its pods are privileged, which kube-system is usually left to allow.
      namespace: kube-system
      values:
        # The cluster file's network.pods.
        podCidr: 10.244.0.0/16
        flannel:
          # Flannel ignores nodeAddress, and takes the interface that leads to this address. Write one in the nodes' own
          # network that no node has. As it stands, it picks the default route's interface.
          args: [--ip-masq, --kube-subnet-mgr, --iface-can-reach=192.0.2.1]
