apiVersion: cluster.open-cluster-management.io/v1alpha1
kind: Placement
metadata: {name: cache, namespace: shop}
spec:
  numberOfClusters: 2
  prioritizerPolicy:
    configurations:
      - name: ResourceAllocatableMemory # the cache is large
        weight: 2
