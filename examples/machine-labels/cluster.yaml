# For a sandbox cluster: a MachineSet whose team label reaches its Machines, and not their Nodes.
# The demo fills in each owner's uid and writes each status.
apiVersion: v1
kind: Namespace
metadata: {name: openshift-machine-api}
---
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata: {name: workers, namespace: openshift-machine-api}
spec:
  selector: {matchLabels: {machine.openshift.io/cluster-api-machineset: workers}}
  template:
    metadata:
      labels: {machine.openshift.io/cluster-api-machineset: workers, example.com/team: payments}
---
apiVersion: machine.openshift.io/v1beta1
kind: Machine
metadata:
  name: workers-1
  namespace: openshift-machine-api
  labels: {machine.openshift.io/cluster-api-machineset: workers, example.com/team: payments}
  ownerReferences: [{apiVersion: machine.openshift.io/v1beta1, kind: MachineSet, name: workers, controller: true}]
status: {nodeRef: {name: worker-1}}
---
apiVersion: machine.openshift.io/v1beta1
kind: Machine
metadata:
  name: workers-2
  namespace: openshift-machine-api
  labels: {machine.openshift.io/cluster-api-machineset: workers, example.com/team: payments}
  ownerReferences: [{apiVersion: machine.openshift.io/v1beta1, kind: MachineSet, name: workers, controller: true}]
status: {nodeRef: {name: worker-2}}
