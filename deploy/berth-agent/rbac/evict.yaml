# What the mode Evict adds: moving running pods.
cluster:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # An agent of the last release uses the core group, and still leads during an upgrade.
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create]
  # For the dry run of a replacement. dry-run-only.yaml keeps the agent from creating a real pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  # A full quota refuses that dry run, although the evicted pod would make room.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  - apiGroups: [quota.openshift.io]
    resources: [appliedclusterresourcequotas]
    verbs: [list]
  # The owners that recreate an evicted pod.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources]
    verbs: [get]
