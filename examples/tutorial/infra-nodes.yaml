# For the managed cluster: two infra nodes. The taint keeps ordinary pods off them.
apiVersion: v1
kind: Node
metadata:
  name: infra-1
  labels: {kubernetes.io/hostname: infra-1, node-role.kubernetes.io/infra: ""}
spec:
  taints: [{key: node-role.kubernetes.io/infra, effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: infra-2
  labels: {kubernetes.io/hostname: infra-2, node-role.kubernetes.io/infra: ""}
spec:
  taints: [{key: node-role.kubernetes.io/infra, effect: NoSchedule}]
