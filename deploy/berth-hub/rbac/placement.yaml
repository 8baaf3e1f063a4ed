# The controller `placement`.
cluster:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - addonplacementscores.cluster.open-cluster-management.io
      - managedclusters.cluster.open-cluster-management.io
      - managedclustersetbindings.cluster.open-cluster-management.io
      - managedclustersets.cluster.open-cluster-management.io
      - placementdecisions.cluster.open-cluster-management.io
      - placements.cluster.open-cluster-management.io
    verbs: [update]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [addonplacementscores, managedclusters, managedclustersetbindings, managedclustersets, placements]
    verbs: [list, watch]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions/status, placements/status]
    verbs: [patch]
  # To take off an approval of removals once it is spent.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placements]
    verbs: [patch]
  # OpenShift asks for this before it lets a decision name its Placement as owner.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placements/finalizers]
    verbs: [update]
  # To notice Open Cluster Management's own controller.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [placement-lock]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
