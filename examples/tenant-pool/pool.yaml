apiVersion: berth.dev/v1alpha1
kind: LabelPropagation
metadata: {name: acme-pool, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Enforce
  prune: true
  rules:
    - from: Inline
      to: Node
      targetSelector: {matchLabels: {example.com/rack: r7}}
      inline:
        labels: {dedicated: acme}
        taints: [{key: dedicated, value: acme, effect: NoSchedule}]
