# For the hub: in every hosted cluster, Nodes get the labels and taints of their HyperShift NodePool.
# It needs the binding and the Placement in policy.yaml.
apiVersion: berth.dev/v1alpha1
kind: LabelPropagation
metadata: {name: node-pools, namespace: berth-policies}
spec:
  placementRef: {name: all}
  mode: Enforce
  rules:
    - {from: NodePool, to: Node, keys: ["*"], taintKeys: ["*"]}
