# The controller `registration`.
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
    resources: [managedclusters, managedclustersets]
    verbs: [create, patch]
  # For a ClusterImport with onSourceDeleted: Detach.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [delete]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters/status, managedclustersetbindings/status, managedclustersets/status]
    verbs: [patch]
  # The admission rules apply to the hub's own writes too.
  - apiGroups: [register.open-cluster-management.io]
    resources: [managedclusters/accept]
    verbs: [update]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclustersets/join]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [berth-admission, berth-warnings]
    verbs: [create, patch]
  # To notice Open Cluster Management's own controller, and its agents.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [managed-cluster-lease, registration-controller-lock]
    verbs: [list, watch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
