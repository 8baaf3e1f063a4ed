# A hub's objects, cut down to the fields that `berth status` reads.
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: east-1, labels: {cluster.open-cluster-management.io/clusterset: production}}
spec: {hubAcceptsClient: true, taints: [{key: gpu, value: "true", effect: NoSelect}]}
status:
  version: {kubernetes: v1.34.3}
  conditions:
    - {type: ManagedClusterJoined, status: "True", reason: ManagedClusterJoined, message: "The agent has joined"}
    - {type: ManagedClusterConditionAvailable, status: "True", reason: ManagedClusterAvailable, message: "The agent is connected"}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: east-2, labels: {cluster.open-cluster-management.io/clusterset: production}}
spec: {hubAcceptsClient: true}
status:
  version: {kubernetes: v1.34.3}
  conditions:
    - {type: ManagedClusterJoined, status: "True", reason: ManagedClusterJoined, message: "The agent has joined"}
    - {type: ManagedClusterConditionAvailable, status: "True", reason: ManagedClusterAvailable, message: "The agent is connected"}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: edge-1, labels: {cluster.open-cluster-management.io/clusterset: production}}
spec: {hubAcceptsClient: false}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: west-1, labels: {cluster.open-cluster-management.io/clusterset: production}}
spec: {hubAcceptsClient: true}
status:
  version: {kubernetes: v1.34.3}
  conditions:
    - {type: ManagedClusterJoined, status: "True", reason: ManagedClusterJoined, message: "The agent has joined"}
    - {type: ManagedClusterConditionAvailable, status: "Unknown", reason: ManagedClusterLeaseUpdateStopped, message: "The agent is not connected; see its log, and check its route to the hub"}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: production, namespace: berth-policies}
spec: {tolerations: [{key: gpu, operator: Exists}]}
status:
  numberOfSelectedClusters: 3
  conditions:
    - {type: PlacementSatisfied, status: "True", reason: AllDecisionsScheduled, message: "All cluster decisions scheduled"}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: web, namespace: shop}
spec: {numberOfClusters: 3}
status:
  numberOfSelectedClusters: 2
  conditions:
    - {type: PlacementSatisfied, status: "False", reason: NotAllDecisionsScheduled, message: "1 cluster decisions unscheduled"}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: PlacementDecision
metadata:
  name: production-decision-1
  namespace: berth-policies
  labels: {cluster.open-cluster-management.io/placement: production}
status:
  decisions:
    - {clusterName: east-1, reason: ""}
    - {clusterName: east-2, reason: ""}
    - {clusterName: west-1, reason: ""}
---
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: infra, namespace: berth-policies, generation: 1}
spec:
  placementRef: {name: production}
  mode: Enforce
  targets: [{namespaces: {names: [openshift-console]}}]
  nodeSelector: {node-role.kubernetes.io/infra: ""}
status:
  observedGeneration: 1
  selected: 3
  compliant: 1
  nonCompliant: 1
  unknown: 1
  clusters:
    - {name: east-1, state: NonCompliant, message: 2 Misplaced}
    - {name: west-1, state: Unknown, message: the agent is not connected}
  conditions:
    - {type: Accepted, status: "True", reason: Accepted, message: "The policy is valid and served"}
    - {type: RolledOut, status: "False", reason: Waiting, message: "2 of 3 clusters have confirmed this generation"}
    - {type: Compliant, status: "False", reason: NonCompliant, message: "1 of 3 clusters comply"}
---
apiVersion: berth.dev/v1alpha1
kind: ClusterReport
metadata: {name: east-1}
link: {connected: true, agentVersion: 0.1.0}
policies:
  - kind: NodePlacement
    namespace: berth-policies
    name: infra
    generation: 1
    mode: Enforce
    checked: 3
    compliant: false
    counts: {Misplaced: 2}
    findings:
      - type: Misplaced
        reason: EnforceOnly
        kind: Pod
        namespace: openshift-console
        name: console-7d9f-a
        node: worker-1
        message: worker-1 lacks the label node-role.kubernetes.io/infra
        remedy: Restart the pod, or set the mode Evict
      - type: Misplaced
        reason: EnforceOnly
        kind: Pod
        namespace: openshift-console
        name: console-7d9f-b
        node: worker-2
        message: worker-2 lacks the label node-role.kubernetes.io/infra
        remedy: Restart the pod, or set the mode Evict
---
apiVersion: berth.dev/v1alpha1
kind: ClusterReport
metadata: {name: east-2}
link: {connected: true, agentVersion: 0.1.0}
policies:
  - kind: NodePlacement
    namespace: berth-policies
    name: infra
    generation: 1
    mode: Enforce
    checked: 3
    compliant: true
---
apiVersion: berth.dev/v1alpha1
kind: ClusterReport
metadata: {name: west-1}
link: {connected: false, agentVersion: 0.1.0}
policies:
  - kind: NodePlacement
    namespace: berth-policies
    name: infra
    generation: 1
    mode: Enforce
    checked: 3
    compliant: true
