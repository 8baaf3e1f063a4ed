# The Job that runs `berth-agent --uninstall`.
cluster:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [berth-agent]
    verbs: [delete]
  - apiGroups: [berth.dev]
    resources: [assignments]
    verbs: [list, delete]
