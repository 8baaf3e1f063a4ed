# Two hosting clusters. One is full, and two picks hold the other's two slots, so a third Placement waits.
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata: {name: global}
spec: {clusterSelector: {selectorType: LabelSelector, labelSelector: {}}}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: hosting}
spec: {clusterSet: global}
---
apiVersion: berth.dev/v1alpha1
kind: Footprint
metadata: {name: control-plane, namespace: hosting, generation: 1}
spec: {replicas: 3, requests: {cpu: 1700m, memory: 6Gi, pods: 26}}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: host-1}
spec: {hubAcceptsClient: true}
status:
  conditions:
    - {type: ManagedClusterConditionAvailable, status: "True", reason: ManagedClusterAvailable, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: berth.dev/v1alpha1
kind: ClusterReport
metadata: {name: host-1}
link: {connected: true, agentVersion: 0.1.0}
footprints: [{namespace: hosting, name: control-plane, generation: 1, slots: 2}]
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: host-2}
spec: {hubAcceptsClient: true}
status:
  conditions:
    - {type: ManagedClusterConditionAvailable, status: "True", reason: ManagedClusterAvailable, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: berth.dev/v1alpha1
kind: ClusterReport
metadata: {name: host-2}
link: {connected: true, agentVersion: 0.1.0}
footprints: [{namespace: hosting, name: control-plane, generation: 1, slots: 0, reason: "2 of 3 replicas fit"}]
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: first, namespace: hosting, annotations: {berth.dev/footprint: control-plane}}
spec: {numberOfClusters: 1, tolerations: [{key: cluster.open-cluster-management.io/unreachable, operator: Exists}]}
status:
  numberOfSelectedClusters: 1
  conditions:
    - type: PlacementSatisfied
      status: "True"
      reason: AllDecisionsScheduled
      message: "All cluster decisions scheduled"
      lastTransitionTime: "2026-01-01T00:00:00Z"
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: PlacementDecision
metadata:
  name: first-decision-1
  namespace: hosting
  labels: {cluster.open-cluster-management.io/placement: first}
  annotations:
    berth.dev/holds: >-
      [{"cluster": "host-1", "footprint": "control-plane", "until": "2100-01-01T00:00:00Z", "replicas": 3,
      "topologyKey": "kubernetes.io/hostname", "milliRequests": {"cpu": 1700, "memory": 6442450944000, "pods": 26000}}]
status: {decisions: [{clusterName: host-1, reason: ""}]}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: second, namespace: hosting, annotations: {berth.dev/footprint: control-plane}}
spec: {numberOfClusters: 1, tolerations: [{key: cluster.open-cluster-management.io/unreachable, operator: Exists}]}
status:
  numberOfSelectedClusters: 1
  conditions:
    - type: PlacementSatisfied
      status: "True"
      reason: AllDecisionsScheduled
      message: "All cluster decisions scheduled"
      lastTransitionTime: "2026-01-01T00:00:00Z"
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: PlacementDecision
metadata:
  name: second-decision-1
  namespace: hosting
  labels: {cluster.open-cluster-management.io/placement: second}
  annotations:
    berth.dev/holds: >-
      [{"cluster": "host-1", "footprint": "control-plane", "until": "2100-01-01T00:00:00Z", "replicas": 3,
      "topologyKey": "kubernetes.io/hostname", "milliRequests": {"cpu": 1700, "memory": 6442450944000, "pods": 26000}}]
status: {decisions: [{clusterName: host-1, reason: ""}]}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: third, namespace: hosting, annotations: {berth.dev/footprint: control-plane}}
spec: {numberOfClusters: 1, tolerations: [{key: cluster.open-cluster-management.io/unreachable, operator: Exists}]}
status:
  numberOfSelectedClusters: 0
  conditions:
    - type: PlacementSatisfied
      status: "False"
      reason: NoManagedClusterMatched
      message: "No ManagedCluster is selected; waiting for room for the Footprint control-plane: 1 with no slot, 1 with every slot held"
      lastTransitionTime: "2026-01-01T00:00:00Z"
    - type: WaitingForCapacity
      status: "True"
      reason: NoFreeSlot
      message: "@@"
      lastTransitionTime: "2026-01-01T00:00:00Z"
