# Moves the console to infra nodes, in one decision group at a time.
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: console, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Evict
  targets: [{namespaces: {names: [openshift-console]}}]
  nodeSelector: {node-role.kubernetes.io/infra: ""}
  tolerations: [{key: node-role.kubernetes.io/infra, operator: Exists}]
  rollout: {type: ProgressivePerGroup, minSuccessTime: 5m, progressDeadline: 30m, maxFailures: 0}
