# For a sandbox cluster: a stand-in for the control plane of tenant-1, as large as the Footprint says.
apiVersion: apps/v1
kind: Deployment
metadata: {name: tenant-1, namespace: default}
spec:
  replicas: 3
  selector: {matchLabels: {app: tenant-1}}
  template:
    metadata: {labels: {app: tenant-1}}
    spec:
      nodeSelector: {hypershift.openshift.io/control-plane: "true"}
      tolerations: [{key: hypershift.openshift.io/control-plane, operator: Exists}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: tenant-1}}}
      containers:
        - name: main
          image: registry.example/control-plane:1
          resources: {requests: {cpu: 9, memory: 32Gi}}
