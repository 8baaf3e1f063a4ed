apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: off-acme, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Evict
  combine: Additive
  targets:
    - namespaces: {selector: {matchExpressions: [{key: example.com/tenant, operator: NotIn, values: [acme]}]}}
  avoidNodes: {matchLabels: {dedicated: acme}}
