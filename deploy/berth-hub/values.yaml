# The parts to run. The hub gets only the permissions that they need.
controllers: [placement, v1alpha1, registration, policies]
# The only namespaces whose policies are served. The hub gets a Role in each.
policyNamespaces: [berth-policies]
# Create those that are missing. Uninstalling never deletes them.
createPolicyNamespaces: true
# Take over CRDs that another product installed.
adoptCRDs: false
# Decide as Open Cluster Management does: no default brake, Balance moves picks, and no spreadPolicy, PreferNoSelect or sortBy.
strictOCM: false
# How long a cluster may have no stream before it is Unknown, and before it is tainted.
grace: 30s
taintAfter: 5m
# How long `berth history` remembers.
historyRetention: 30d
# The agents' image, as REGISTRY/berth-agent:TAG, for `berth join` and for importKlusterlets.
agentImage: ""
# Serve ClusterImports with the source Klusterlet. The hub may then write ManifestWorks, and so administer every cluster.
importKlusterlets: false
# Also expose metrics that name each cluster, Placement, policy and Pause. Their number grows with the fleet.
metricsByObject: false
# Add the roles berth-hub-view and berth-hub-edit to Kubernetes' own view, edit and admin.
aggregateRoles: true

gateway:
  # LoadBalancer, NodePort, Ingress, Route or ClusterIP. Whatever is in front must pass TLS through.
  expose: LoadBalancer
  # The host:port at which agents reach the hub. It goes into join tokens. Ingress and Route take their host from it.
  address: ""
  # The Service's port.
  port: 443
  # Kubernetes picks one, if 0.
  nodePort: 0
  ingressClassName: ""
  # For the Ingress or the Route, or else for the Service.
  annotations: {}

image:
  repository: localhost/berth-hub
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
  gateway: 8443
  webhook: 9443
  metrics: 8080
# For an API server that cannot reach pod addresses, as on EKS with an overlay network. The ports must be free on the nodes.
hostNetwork: false
# A Secret with tls.crt, tls.key and ca.crt for the name berth-hub.<namespace>.svc. The server issues its own, if empty.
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

# Enough for 3,000 clusters on one replica. Each further 1,000 take 70Mi; see docs/performance.md.
resources:
  requests: {cpu: 50m, memory: 256Mi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}
