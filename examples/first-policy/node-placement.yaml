# For a hub from `berth install --join-self`: new pods in the namespace shop go to infra nodes, in every cluster.
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: shop, namespace: berth-policies}
spec:
  placementRef: {name: all}
  mode: Enforce
  targets:
    - namespaces: {names: [shop]}
  nodeSelector: {node-role.kubernetes.io/infra: ""}
  tolerations: [{key: node-role.kubernetes.io/infra, operator: Exists}]
