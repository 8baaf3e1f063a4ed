# For a sandbox cluster: an operator whose Deployment never got its Subscription's node selector.
apiVersion: v1
kind: Namespace
metadata: {name: openshift-operators}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: etcd, namespace: openshift-operators}
spec:
  name: etcd
  config:
    nodeSelector: {node-role.kubernetes.io/infra: ""}
    tolerations: [{key: node-role.kubernetes.io/infra, operator: Exists}]
status: {installedCSV: etcd.v1}
---
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: etcd.v1, namespace: openshift-operators}
spec:
  install: {strategy: deployment, spec: {deployments: [{name: etcd-operator}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: etcd-operator, namespace: openshift-operators}
spec:
  selector: {matchLabels: {app: etcd-operator}}
  template:
    metadata:
      labels: {app: etcd-operator}
      annotations: {olm.operatorNamespace: openshift-operators}
    spec:
      containers: [{name: main, image: "registry.example/etcd-operator:1"}]
