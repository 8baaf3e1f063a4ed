# For a sandbox cluster: a console that is pinned to masters, and monitoring that lands on any worker.
apiVersion: v1
kind: Namespace
metadata: {name: openshift-console}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: console, namespace: openshift-console}
spec:
  replicas: 2
  selector: {matchLabels: {app: console}}
  template:
    metadata: {labels: {app: console}}
    spec:
      nodeSelector: {node-role.kubernetes.io/master: ""}
      tolerations: [{key: node-role.kubernetes.io/master, operator: Exists}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: console}}}
      containers: [{name: console, image: "registry.example/console:1"}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: console, namespace: openshift-console}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: console}}
---
apiVersion: v1
kind: Namespace
metadata: {name: openshift-monitoring}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: thanos-querier, namespace: openshift-monitoring}
spec:
  replicas: 2
  selector: {matchLabels: {app: thanos-querier}}
  template:
    metadata: {labels: {app: thanos-querier}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: thanos-querier}}}
      containers: [{name: thanos-querier, image: "registry.example/thanos-querier:1"}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: thanos-querier, namespace: openshift-monitoring}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: thanos-querier}}
