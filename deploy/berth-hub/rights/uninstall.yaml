# The Job that runs `berth-hub --uninstall`.
cluster:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions, customresourcedefinitions/status]
    resourceNames:
      - placementdecisions.cluster.open-cluster-management.io
      - placements.cluster.open-cluster-management.io
    verbs: [get, update, patch]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions, placements]
    verbs: [list, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [berth-admission, berth-v1alpha1]
    verbs: [get, delete]
