# A hub accepts this Placement, and it selects nothing.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: api, namespace: shops}
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector: {matchLabels: {env: production}}
