# A policy for every production cluster.
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: berth-policies}
spec: {clusterSet: global}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: prod, namespace: berth-policies}
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector: {matchLabels: {env: prod}}
  tolerations:
    - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
---
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: hosted, namespace: berth-policies}
spec:
  placementRef: {name: prod}
  mode: Enforce
  targets: [{hostedClusters: {}}]
