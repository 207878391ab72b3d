# A cluster in an OpenStack project, behind a bastion and a load balancer.
apiVersion: garboard/v1
kind: Cluster
metadata:
  name: shop
spec:
  kubernetes: "1.36"
  provider: openstack
  openstack:
    cloud: mine # an entry of clouds.yaml
    image: debian-13
    flavor: m1.medium
    sshAccess: [203.0.113.0/24]
    apiAccess: [203.0.113.0/24]
    loadBalancer: {}
  groups:
    - name: bastion
      role: bastion
      size: 1
      openstack: { flavor: m1.small }
    - name: control
      role: control-plane
      size: 3
    - name: worker
      role: worker
      size: 2
      openstack:
        flavor: m1.large
        bootVolume: { size: 100 }
