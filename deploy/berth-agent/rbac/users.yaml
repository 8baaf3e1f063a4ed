# The ClusterRole berth-agent-view, for people. Bound in a team's namespace, it lets the team ask about its own pods.
view:
  aggregateTo: [view, edit, admin]
  rules:
    - apiGroups: [""]
      resources: [pods, events, namespaces, persistentvolumeclaims, replicationcontrollers]
      verbs: [get, list, watch]
    - apiGroups: [apps]
      resources: [deployments, replicasets, statefulsets]
      verbs: [get, list, watch]
    - apiGroups: [batch]
      resources: [jobs]
      verbs: [get, list, watch]
    # These have no namespace, so only a ClusterRoleBinding grants them.
    - apiGroups: [berth.dev]
      resources: [assignments]
      verbs: [get, list, watch]
