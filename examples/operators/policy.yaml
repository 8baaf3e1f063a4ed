# For the hub: every operator's pods get the selector, tolerations and affinity in their Subscription's spec.config.
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: operators, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Evict
  targets:
    - subscriptions: {}
  eviction: {allow: [SingleReplica]}
