apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: monitoring, namespace: berth-policies}
spec:
  placementRef: {name: production}                       # in which clusters
  mode: Audit                                            # only report, for now
  targets:                                               # which pods
    - namespaces: {names: [monitoring]}
  nodeSelector: {node-role.kubernetes.io/infra: ""}      # on which nodes
  tolerations: [{key: node-role.kubernetes.io/infra, operator: Exists}]
