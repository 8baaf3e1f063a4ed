# For the hub: lets Placements in berth-policies choose among all clusters.
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: berth-policies}
spec: {clusterSet: global}
