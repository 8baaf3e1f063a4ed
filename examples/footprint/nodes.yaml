# For a sandbox cluster: three nodes for control planes. With 16 CPUs, each has room for one replica.
apiVersion: v1
kind: Node
metadata:
  name: hosting-a1
  labels: {kubernetes.io/hostname: hosting-a1, hypershift.openshift.io/control-plane: "true"}
spec:
  taints: [{key: hypershift.openshift.io/control-plane, value: "true", effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: hosting-a2
  labels: {kubernetes.io/hostname: hosting-a2, hypershift.openshift.io/control-plane: "true"}
spec:
  taints: [{key: hypershift.openshift.io/control-plane, value: "true", effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: hosting-a3
  labels: {kubernetes.io/hostname: hosting-a3, hypershift.openshift.io/control-plane: "true"}
spec:
  taints: [{key: hypershift.openshift.io/control-plane, value: "true", effect: NoSchedule}]
