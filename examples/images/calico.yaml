# Calico as the pod network. In the cluster file, set `image: calico:3.31.4` and `network: {plugin: none}`.
apiVersion: garboard/v1
kind: Image
metadata:
  name: calico:3.31.4
spec:
  kubernetes: "1.35"
  addons:
    # From 3.32 on, the CRDs are in the chart crd.projectcalico.org.v1, which this add-on must then need.
    - name: calico
      repo: https://docs.tigera.io/calico/charts
      chart: tigera-operator
      version: v3.31.4
      namespace: tigera-operator
      values:
        installation:
          calicoNetwork:
            # Each host's nodeAddress. Calico's default is the first address that it finds.
            nodeAddressAutodetectionV4: { kubernetes: NodeInternalIP }
            # The cluster file's network.pods.
            ipPools: [{ cidr: 10.244.0.0/16, encapsulation: VXLAN, natOutgoing: Enabled }]
        apiServer: { enabled: false }
        goldmane: { enabled: false }
        whisker: { enabled: false }
  # The operator starts these, so no manifest names them.
  images:
    - quay.io/calico/cni:v3.31.4
    - quay.io/calico/csi:v3.31.4
    - quay.io/calico/kube-controllers:v3.31.4
    - quay.io/calico/node:v3.31.4
    - quay.io/calico/node-driver-registrar:v3.31.4
    - quay.io/calico/pod2daemon-flexvol:v3.31.4
    - quay.io/calico/typha:v3.31.4
