# The join token from `berth token create`, or the name of a Secret that holds it under the key `token`.
token: ""
existingSecret: ""
# The name to join under, if the token does not fix one.
clusterName: ""

# The most that any policy may do here: Audit, Enforce or Evict. The agent gets only the permissions of this mode.
maxMode: Enforce
# Namespaces that no policy may touch: names, or prefixes that end in *.
protectNamespaces: []
# Labels that need consent, such as those that grant privileges or reboot a Node, and that a policy may write here.
allowLabels: []
# Whether a policy with failurePolicy: Fail may make the API server refuse its pods while no agent answers.
allowFailClosed: false
# Add the role berth-agent-view to Kubernetes' own view, edit and admin.
aggregateRoles: true

# The namespaces in which a ClusterImport may read the kubeconfigs of hosted clusters. They must exist. If any is listed,
# the chart also runs the importer, which may read every Secret in them.
importNamespaces: []
# Values of this chart for the agents that the importer installs, such as tolerations or image.pullSecrets.
importValues: {}

# An HTTP proxy through which to reach the hub, such as http://proxy.example.com:3128.
httpsProxy: ""
# Hosts to reach without it, with commas between them: names, domains or addresses, each with an optional port, CIDRs or *.
noProxy: ""

image:
  repository: localhost/berth-agent
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2
# text or json.
logFormat: json
# How long a replica goes on answering after SIGTERM. Keep it below 30s, when the pod is killed.
drain: 5s
# More flags and environment variables for the container.
extraArgs: []
extraEnv: []

# Use "[::]" in a cluster whose pods have IPv6 addresses.
listenAddress: 0.0.0.0
ports:
  webhook: 9443
  metrics: 8080
# For an API server that cannot reach pod addresses, as on EKS with an overlay network. The ports must be free on the nodes.
hostNetwork: false
# A Secret with tls.crt, tls.key and ca.crt for the name berth-agent.<namespace>.svc. The server issues its own, if empty.
webhookCertificateSecret: ""
# For a namespace that denies traffic by default.
networkPolicy:
  enabled: false
  # The peers that may read metrics. Any, if empty.
  metricsFrom: []
  # Egress rules. All egress is allowed, if empty.
  egress: []
# A ServiceMonitor for the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}

# Enough for 500 nodes and 20,000 pods; see docs/performance.md.
resources:
  requests: {cpu: 50m, memory: 64Mi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}
