# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: pauses.berth.dev
spec:
  conversion:
    strategy: None
  group: berth.dev
  names:
    categories:
    - berth
    kind: Pause
    listKind: PauseList
    plural: pauses
    singular: pause
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .spec.until
      name: Until
      type: string
    - jsonPath: .status.confirmed
      name: Confirmed
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A Pause stops evictions, writes of labels and taints, and rollouts. New pods
          are still steered.
        properties:
          spec:
            description: What stands still, and why.
            properties:
              clusterSelector:
                description: The labels of the ManagedClusters that it applies to. The default is all.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements on labels, which must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`. In node affinity also `Gt` or `Lt`."
                          type: string
                        values:
                          description: The values to compare with. Leave them out for `Exists` and `DoesNotExist`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there, with these values.
                    type: object
                type: object
              policies:
                description: The policies that it applies to. The default is all, also those that come later.
                items:
                  description: One policy on the hub.
                  properties:
                    kind:
                      description: The policy's kind.
                      enum:
                      - NodePlacement
                      - LabelPropagation
                      - ClusterImport
                      type: string
                    name:
                      description: Its name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    namespace:
                      description: Its namespace.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - kind
                  - name
                  - namespace
                  type: object
                maxItems: 64
                type: array
              reason:
                description: Why, for whoever finds the Pause. A ticket's number will do.
                maxLength: 200
                minLength: 1
                type: string
              until:
                description: When it ends by itself. Without this, it applies until it is deleted.
                format: date-time
                nullable: true
                type: string
            required:
            - reason
            type: object
          status:
            description: >-
              The clusters that are known to have stopped. Each list is in base64, with eight
              bytes of a digest for each cluster.
            nullable: true
            properties:
              confirmed:
                default: 0
                description: The number of clusters whose agents have confirmed this generation.
                format: uint32
                minimum: 0.0
                type: integer
              confirmedClusters:
                default: ""
                description: Those clusters.
                type: string
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              withheldClusters:
                default: ""
                description: >-
                  The clusters whose agents are too old for a Pause, and from which the hub
                  withholds every spec in the mode Evict.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
