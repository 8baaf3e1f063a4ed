# Five clusters, and a binding that lends them to the namespace shop.
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata: {name: global}
spec: {clusterSelector: {selectorType: LabelSelector, labelSelector: {}}}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: shop}
spec: {clusterSet: global}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedClusterList
items:
  - metadata: {name: east-1, labels: {env: prod}}
    status: {capacity: {memory: 512Gi}, allocatable: {memory: 500Gi}}
  - metadata: {name: east-2, labels: {env: prod}}
    status: {capacity: {memory: 128Gi}, allocatable: {memory: 100Gi}}
  - metadata: {name: west-1, labels: {env: prod}}
    status: {capacity: {memory: 320Gi}, allocatable: {memory: 300Gi}}
  - metadata: {name: gpu-1, labels: {env: prod}}
    spec: {taints: [{key: gpu, value: "true", effect: NoSelect}]}
  - metadata: {name: lab, labels: {env: dev}}
