# For the hub: one hosting cluster with room for the control plane of tenant-1.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: tenant-1
  namespace: hosting
  annotations: {berth.dev/footprint: control-plane}
spec:
  numberOfClusters: 1
