# For the hub: in the clusters that the Placement selects, moves the console and monitoring to infra nodes.
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: infra, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Evict
  targets:
    - namespaces: {names: [openshift-console, openshift-monitoring]}
  strategy: Replace
  nodeSelector: {node-role.kubernetes.io/infra: ""}
  tolerations: [{key: node-role.kubernetes.io/infra, operator: Exists}]
