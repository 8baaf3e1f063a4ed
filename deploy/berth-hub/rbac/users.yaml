# The ClusterRoles berth-hub-NAME, for people. Bind view and edit in a team's namespace, and fleet-view in the whole cluster.
view:
  aggregateTo: [view, edit, admin]
  rules:
    - apiGroups: [cluster.open-cluster-management.io]
      resources: [placements, placementdecisions, managedclustersetbindings]
      verbs: [get, list, watch]
    - apiGroups: [berth.dev]
      resources: [nodeplacements, labelpropagations, clusterimports, footprints]
      verbs: [get, list, watch]
    - apiGroups: [""]
      resources: [events]
      verbs: [get, list, watch]
# It holds no binding, since that decides which clusters a namespace reaches.
edit:
  aggregateTo: [edit, admin]
  rules:
    - apiGroups: [cluster.open-cluster-management.io]
      resources: [placementdecisions, managedclustersetbindings]
      verbs: [get, list, watch]
    - apiGroups: [cluster.open-cluster-management.io]
      resources: [placements]
      verbs: [get, list, watch, create, update, patch, delete]
    - apiGroups: [berth.dev]
      resources: [nodeplacements, labelpropagations, clusterimports]
      verbs: [get, list, watch]
    - apiGroups: [berth.dev]
      resources: [footprints]
      verbs: [get, list, watch, create, update, patch, delete]
    - apiGroups: [""]
      resources: [events]
      verbs: [get, list, watch]
# A policy evicts and taints across the fleet, so this is granted only by a binding of its own.
policy-edit:
  aggregateTo: []
  rules:
    - apiGroups: [berth.dev]
      resources: [nodeplacements, labelpropagations, clusterimports]
      verbs: [get, list, watch, create, update, patch, delete]
    - apiGroups: [berth.dev]
      resources: [previews]
      verbs: [get, create, delete]
# All that `berth status`, `berth ui`, `berth report` and `berth history` read.
fleet-view:
  aggregateTo: []
  rules:
    - apiGroups: [cluster.open-cluster-management.io]
      resources: [managedclusters, managedclustersets, managedclustersetbindings, placements, placementdecisions, addonplacementscores]
      verbs: [get, list, watch]
    - apiGroups: [berth.dev]
      resources: [nodeplacements, labelpropagations, clusterimports, footprints, clusterreports, pauses, historypages]
      verbs: [get, list, watch]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [list]
