# Every production cluster, with a brake. Those labelled canary=true are the first decision group.
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: berth-policies}
spec: {clusterSet: global}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: production
  namespace: berth-policies
  annotations: {berth.dev/max-removals: "10%"}
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector: {matchLabels: {env: prod}}
  tolerations:
    - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
    - {key: cluster.open-cluster-management.io/unavailable, operator: Exists}
  decisionStrategy:
    groupStrategy:
      clustersPerDecisionGroup: 10
      decisionGroups:
        - groupName: canary
          groupClusterSelector:
            labelSelector: {matchLabels: {canary: "true"}}
