# A managed cluster's objects, cut down to the fields that `berth status` reads.
apiVersion: berth.dev/v1alpha1
kind: Assignment
metadata: {name: berth-policies.production}
spec:
  placement: {namespace: berth-policies, name: production}
  policies:
    - kind: NodePlacement
      name: infra
      uid: infra
      generation: 1
      spec:
        mode: Enforce
        targets: [{namespaces: {names: [openshift-console]}}]
        nodeSelector: {node-role.kubernetes.io/infra: ""}
---
apiVersion: v1
kind: Node
metadata: {name: infra-1, labels: {node-role.kubernetes.io/infra: ""}}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Node
metadata: {name: worker-1, labels: {node-role.kubernetes.io/worker: ""}}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Node
metadata: {name: worker-2, labels: {node-role.kubernetes.io/worker: ""}}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: console-7d9f-a
  namespace: openshift-console
  labels: {pod-template-hash: 7d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: console-7d9f, uid: console, controller: true}]
spec: {nodeName: worker-1, containers: [{name: console}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: console-7d9f-b
  namespace: openshift-console
  labels: {pod-template-hash: 7d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: console-7d9f, uid: console, controller: true}]
spec: {nodeName: worker-2, containers: [{name: console}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: downloads-7d9f-a
  namespace: openshift-console
  labels: {pod-template-hash: 7d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: downloads-7d9f, uid: downloads, controller: true}]
spec: {nodeName: infra-1, containers: [{name: downloads}], nodeSelector: {node-role.kubernetes.io/infra: ""}}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-7d9f-a
  namespace: shop
  labels: {pod-template-hash: 7d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-7d9f, uid: web, controller: true}]
spec: {nodeName: worker-1, containers: [{name: web}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-7d9f-b
  namespace: shop
  labels: {pod-template-hash: 7d9f}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-7d9f, uid: web, controller: true}]
spec: {nodeName: worker-1, containers: [{name: web}]}
