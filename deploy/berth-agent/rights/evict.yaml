# What the mode Evict adds: moving running pods.
cluster:
  - apiGroups: [""]
    resources: [events, pods/eviction]
    verbs: [create]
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
