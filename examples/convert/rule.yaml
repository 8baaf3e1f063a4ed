apiVersion: apps.open-cluster-management.io/v1
kind: PlacementRule
metadata:
  name: production
  namespace: shop
spec:
  clusterSelector:
    matchLabels: {env: prod}
---
apiVersion: policy.open-cluster-management.io/v1
kind: PlacementBinding
metadata: {name: limits, namespace: shop}
placementRef: {apiGroup: apps.open-cluster-management.io, kind: PlacementRule, name: production}
subjects:
  - {apiGroup: policy.open-cluster-management.io, kind: Policy, name: limits}
