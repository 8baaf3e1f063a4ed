apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: acme, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Evict
  targets:
    - namespaces: {selector: {matchLabels: {example.com/tenant: acme}}}
  nodeSelector: {dedicated: acme}
  tolerations: [{key: dedicated, value: acme, effect: NoSchedule}]
