# For the hub: a namespace that may choose among all clusters, and the room that one large control plane needs.
apiVersion: v1
kind: Namespace
metadata: {name: hosting}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: hosting}
spec: {clusterSet: global}
---
apiVersion: berth.dev/v1alpha1
kind: Footprint
metadata: {name: control-plane, namespace: hosting}
spec:
  replicas: 3
  requests: {cpu: 9, memory: 32Gi, pods: 26}
  nodeSelector: {hypershift.openshift.io/control-plane: "true"}
  tolerations: [{key: hypershift.openshift.io/control-plane, operator: Exists}]
  holdFor: 10m
