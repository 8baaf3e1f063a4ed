# A Placement whose brake holds, and a policy that has failed in its canary group.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: production, namespace: berth-policies, annotations: {berth.dev/max-removals: "10%"}}
spec: {}
status:
  numberOfSelectedClusters: 20
  conditions:
    - {type: PlacementSatisfied, status: "True", reason: AllDecisionsScheduled, message: "All cluster decisions scheduled"}
    - type: RemovalsHeld
      status: "True"
      reason: TooManyRemovals
      message: >-
        3 removals are held by berth.dev/max-removals: c-18, c-19, c-20. Causes: 3 (predicates[0]: labelSelector rejects
        env=retired). Undo the change, or run: berth approve production -n berth-policies
---
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: console, namespace: berth-policies, generation: 2}
spec:
  placementRef: {name: production}
  mode: Evict
  targets: [{namespaces: {names: [openshift-console]}}]
  nodeSelector: {node-role.kubernetes.io/infra: ""}
  rollout: {type: ProgressivePerGroup}
status:
  observedGeneration: 2
  selected: 20
  compliant: 1
  nonCompliant: 1
  unknown: 18
  clusters: [{name: c-01, state: NonCompliant, message: 1 MoveFailed}]
  rollout:
    phase: Halted
    generation: 2
    releasedGeneration: 1
    step: 1
    group: 0
    updated: 2
    failed: 1
    failures: [{name: c-01, message: a move failed}]
  conditions:
    - {type: Accepted, status: "True", reason: Accepted, message: "The policy is valid and served"}
    - {type: Compliant, status: "False", reason: NonCompliant, message: "1 of 20 clusters comply"}
