apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: monitoring, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Evict
  targets:
    - namespaces: {names: [monitoring]}
  nodeSelector: {node-role.kubernetes.io/infra: ""}
  tolerations: [{key: node-role.kubernetes.io/infra, operator: Exists}]
  eviction:
    windows:
      - {days: [Sat, Sun], start: "02:00", duration: 4h}    # in each cluster's own time zone
