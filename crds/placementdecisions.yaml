# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: placementdecisions.cluster.open-cluster-management.io
spec:
  conversion:
    strategy: None
  group: cluster.open-cluster-management.io
  names:
    kind: PlacementDecision
    listKind: PlacementDecisionList
    plural: placementdecisions
    singular: placementdecision
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.cluster\.open-cluster-management\.io/placement
      name: Placement
      type: string
    - jsonPath: .metadata.labels.cluster\.open-cluster-management\.io/decision-group-index
      name: Group
      type: string
    - jsonPath: .metadata.labels.cluster\.open-cluster-management\.io/decision-group-name
      name: Group Name
      type: string
    - jsonPath: .status.decisions[0].clusterName
      name: First Cluster
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          Up to 100 of the clusters that a Placement selects. Read all that carry the
          label `cluster.open-cluster-management.io/placement` with its name, and merge them.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          status:
            description: The scheduler's answer.
            properties:
              decisions:
                description: The selected clusters.
                items:
                  properties:
                    clusterName:
                      description: The ManagedCluster's name.
                      type: string
                    reason:
                      description: A note on the choice. It may be empty.
                      type: string
                    score:
                      description: The cluster's total from the prioritizers.
                      format: int64
                      type: integer
                  required:
                  - clusterName
                  - reason
                  type: object
                type: array
            required:
            - decisions
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
