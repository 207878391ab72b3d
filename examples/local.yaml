# A cluster on this Linux machine. Needs root.
apiVersion: garboard/v1
kind: Cluster
metadata:
  name: demo
spec:
  provider: local
  kubernetes: 1.34.3
  # local: {outbound: true}   # lets the nodes pull public images
  groups:
    - { name: control, role: control-plane, size: 1 }
    - { name: worker, role: worker, size: 2 }
