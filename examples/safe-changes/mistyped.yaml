# The Placement of placement.yaml, with a slip of the finger in its selector.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: production
  namespace: berth-policies
  annotations: {berth.dev/max-removals: "10%"}
spec:
  predicates:
    - requiredClusterSelector:
        labelSelector: {matchLabels: {env: prdo}}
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
