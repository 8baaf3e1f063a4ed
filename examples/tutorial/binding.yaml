apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: tutorial, namespace: berth-policies}    # a binding has the name of its set
spec: {clusterSet: tutorial}
