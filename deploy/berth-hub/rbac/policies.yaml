# The controller `policies`. It writes none of Open Cluster Management's objects.
cluster:
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placements]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [clusterimports, labelpropagations, nodeplacements, pauses]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [previews]
    verbs: [list, watch, delete]
  - apiGroups: [berth.dev]
    resources: [clusterimports/status, labelpropagations/status, nodeplacements/status, pauses/status, previews/status]
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [berth-policies]
    verbs: [create, patch]
# These go into one Role for each policy namespace.
policyNamespaces:
  # Each policy's released specs.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch, create, delete]
