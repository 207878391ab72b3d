# Cilium as the pod network. In the cluster file, set `image: cilium:1.20.3` and `network: {plugin: none}`.
apiVersion: garboard/v1
kind: Image
metadata:
  name: cilium:1.20.3
spec:
  kubernetes: "1.35"
  addons:
    - name: cilium
      repo: https://helm.cilium.io
      chart: cilium
      version: 1.20.3
      namespace: kube-system
      values:
        # Each node's slice of the cluster file's network.pods.
        ipam: { mode: kubernetes }
        # Every node's API proxy.
        k8sServiceHost: 127.0.0.1
        k8sServicePort: 7445
        # Two would never both start on a cluster of one node.
        operator: { replicas: 1 }
