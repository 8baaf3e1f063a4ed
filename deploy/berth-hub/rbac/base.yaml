# What every hub needs. The rules under `cluster` go into a ClusterRole, and those under `namespace` into a Role.
cluster:
  # RBAC cannot limit a plain create to a name.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - addonplacementscores.cluster.open-cluster-management.io
      - managedclusters.cluster.open-cluster-management.io
      - managedclustersetbindings.cluster.open-cluster-management.io
      - managedclustersets.cluster.open-cluster-management.io
      - placementdecisions.cluster.open-cluster-management.io
      - placements.cluster.open-cluster-management.io
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # A hub removes the webhooks of a controller that has been turned off.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [berth-admission, berth-policies, berth-v1alpha1, berth-warnings]
    verbs: [get, delete]
namespace:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-hub]
    verbs: [get, update]
