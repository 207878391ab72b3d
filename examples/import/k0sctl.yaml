# A file of k0sctl's, for `garboard import`.
apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
metadata:
  name: shop
spec:
  hosts:
    - role: controller
      ssh: { address: 192.0.2.11, user: ops }
    - role: worker
      ssh: { address: 192.0.2.21, user: ops }
      uploadBinary: true
  k0s:
    version: v1.36.1+k0s.0
