# What the mode Enforce adds: steering new pods, and writing labels and taints.
cluster:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [berth-agent]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [patch]
