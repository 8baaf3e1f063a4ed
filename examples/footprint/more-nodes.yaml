# For a sandbox cluster: room for one more control plane.
apiVersion: v1
kind: Node
metadata:
  name: hosting-b1
  labels: {kubernetes.io/hostname: hosting-b1, hypershift.openshift.io/control-plane: "true"}
spec:
  taints: [{key: hypershift.openshift.io/control-plane, value: "true", effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: hosting-b2
  labels: {kubernetes.io/hostname: hosting-b2, hypershift.openshift.io/control-plane: "true"}
spec:
  taints: [{key: hypershift.openshift.io/control-plane, value: "true", effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: hosting-b3
  labels: {kubernetes.io/hostname: hosting-b3, hypershift.openshift.io/control-plane: "true"}
spec:
  taints: [{key: hypershift.openshift.io/control-plane, value: "true", effect: NoSchedule}]
