# The two production clusters with the most memory.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: web, namespace: shop}
spec:
  numberOfClusters: 2
  predicates:
    - requiredClusterSelector:
        labelSelector: {matchLabels: {env: prod}}
  prioritizerPolicy:
    mode: Exact
    configurations:
      - {scoreCoordinate: {builtIn: ResourceAllocatableMemory}, weight: 2}
  tolerations:
    - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
