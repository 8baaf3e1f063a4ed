# For the hub: all that `berth plan --live --pods` needs. It can change no Placement, policy, pod or label.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-plan, namespace: berth-policies}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-plan}
rules:
  - apiGroups: [cluster.open-cluster-management.io]
    resources:
      - addonplacementscores
      - managedclusters
      - managedclustersetbindings
      - managedclustersets
      - placementdecisions
      - placements
    verbs: [list]
  - apiGroups: [berth.dev]
    resources: [clusterimports, clusterreports, footprints, labelpropagations, nodeplacements]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-plan}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-plan}
subjects: [{kind: ServiceAccount, name: berth-plan, namespace: berth-policies}]
---
# A Preview's answers name pods, nodes and labels of the clusters that are bound to its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-plan, namespace: berth-policies}
rules:
  - apiGroups: [berth.dev]
    resources: [previews]
    verbs: [create, get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-plan, namespace: berth-policies}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-plan}
subjects: [{kind: ServiceAccount, name: berth-plan, namespace: berth-policies}]
