# Takes one cluster out of production.
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: west-1, labels: {env: staging}}
