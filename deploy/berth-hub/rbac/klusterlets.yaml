# What --import-klusterlets adds. Whoever writes a ManifestWork is an administrator of its cluster.
cluster:
  # RBAC cannot limit a plain create to a name.
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    verbs: [create]
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    resourceNames: [berth-agent]
    verbs: [get, list, watch, patch]
  # To tell which clusters have a klusterlet.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [managed-cluster-lease]
    verbs: [list, watch]
  # Open Cluster Management's webhook asks for this before it lets a ManifestWork run with the klusterlet's permissions.
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    resourceNames: ["system:serviceaccount::klusterlet-work-sa"]
    verbs: [execute-as]
