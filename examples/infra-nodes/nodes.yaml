# For a sandbox cluster: two master, two infra and two worker nodes.
apiVersion: v1
kind: Node
metadata:
  name: master-1
  labels: {kubernetes.io/hostname: master-1, kubernetes.io/os: linux, node-role.kubernetes.io/master: ""}
spec:
  taints: [{key: node-role.kubernetes.io/master, effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: master-2
  labels: {kubernetes.io/hostname: master-2, kubernetes.io/os: linux, node-role.kubernetes.io/master: ""}
spec:
  taints: [{key: node-role.kubernetes.io/master, effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: infra-1
  labels: {kubernetes.io/hostname: infra-1, kubernetes.io/os: linux, node-role.kubernetes.io/infra: ""}
spec:
  taints: [{key: node-role.kubernetes.io/infra, effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: infra-2
  labels: {kubernetes.io/hostname: infra-2, kubernetes.io/os: linux, node-role.kubernetes.io/infra: ""}
spec:
  taints: [{key: node-role.kubernetes.io/infra, effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: worker-1
  labels: {kubernetes.io/hostname: worker-1, kubernetes.io/os: linux, node-role.kubernetes.io/worker: ""}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-2
  labels: {kubernetes.io/hostname: worker-2, kubernetes.io/os: linux, node-role.kubernetes.io/worker: ""}
