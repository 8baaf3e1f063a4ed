# Gives every HostedCluster in the selected clusters an agent, and joins it to the hub as <host>-<name>.
apiVersion: berth.dev/v1alpha1
kind: ClusterImport
metadata: {name: guests, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Enforce
  source: HostedCluster
  copyLabels: [team]
