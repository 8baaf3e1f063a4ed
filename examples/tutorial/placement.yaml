apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: production, namespace: berth-policies}
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector: {matchLabels: {env: production}}
