# The controller `policies`. It writes none of Open Cluster Management's objects.
cluster:
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placements]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [labelpropagations, nodeplacements]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [labelpropagations/status, nodeplacements/status]
    verbs: [patch]
  # Each policy's released spec. RBAC cannot limit these to a label.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch, create, delete]
