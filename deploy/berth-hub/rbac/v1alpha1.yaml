# The controller `v1alpha1`.
cluster:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - placementdecisions.cluster.open-cluster-management.io
      - placements.cluster.open-cluster-management.io
    verbs: [update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [berth-v1alpha1]
    verbs: [create, patch]
  # To rewrite objects that are stored as v1alpha1, and then to trim storedVersions.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions, placements]
    verbs: [list, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions/status]
    resourceNames:
      - placementdecisions.cluster.open-cluster-management.io
      - placements.cluster.open-cluster-management.io
    verbs: [patch]
namespace:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [berth-hub-webhook-ca]
    verbs: [get, update]
