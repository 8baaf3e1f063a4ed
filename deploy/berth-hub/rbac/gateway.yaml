# The gateway, which runs with `registration` or `policies`.
cluster:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - clusterimports.berth.dev
      - clusterreports.berth.dev
      - footprints.berth.dev
      - historypages.berth.dev
      - labelpropagations.berth.dev
      - nodeplacements.berth.dev
      - pauses.berth.dev
      - previews.berth.dev
    verbs: [get, update]
  # For clusters and for policies.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters, managedclustersetbindings, managedclustersets, placementdecisions]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [footprints]
    verbs: [list, watch]
  # OpenShift lets only those who may delete an object change its owner.
  - apiGroups: [berth.dev]
    resources: [clusterreports]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [berth.dev]
    resources: [historypages]
    verbs: [get, list, create, patch, delete]
  # To say that a cluster has joined or been replaced.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
namespace:
  # The CA, the hashes of tokens and the fingerprints of agents' keys.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-gateway]
    verbs: [create, patch]
  # Each replica's heartbeat.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, patch, delete]
