# For the hub: in every cluster, Nodes get the labels and taints in their MachineSet's template.
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: berth-policies}
spec: {clusterSet: global}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: all, namespace: berth-policies}
spec: {}
---
apiVersion: berth.dev/v1alpha1
kind: LabelPropagation
metadata: {name: machine-labels, namespace: berth-policies}
spec:
  placementRef: {name: all}
  mode: Enforce
  rules:
    - {from: MachineSet, to: Node, keys: ["*"], taintKeys: ["*"]}
