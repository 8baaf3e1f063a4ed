apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: gpu, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Evict
  combine: Additive
  targets:
    - namespaces: {selector: {}}
      resources: [nvidia.com/gpu]
  nodeSelectorFrom: [{key: nvidia.com/gpu.product, clusterLabel: example.com/gpu-product}]
