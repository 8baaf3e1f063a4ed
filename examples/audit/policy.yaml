# For the hub: sends the console and monitoring to infra nodes, and gives pods their namespace's cost center.
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: infra, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Enforce
  targets:
    - namespaces: {names: [console, monitoring]}
  strategy: Replace
  nodeSelector: {node-role.kubernetes.io/infra: ""}
  tolerations: [{key: node-role.kubernetes.io/infra, operator: Exists}]
---
apiVersion: berth.dev/v1alpha1
kind: LabelPropagation
metadata: {name: cost-center, namespace: berth-policies}
spec:
  placementRef: {name: production}
  rules:
    - {from: Namespace, to: Pod, keys: [cost-center]}
