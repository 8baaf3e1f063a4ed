# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: historypages.berth.dev
spec:
  conversion:
    strategy: None
  group: berth.dev
  names:
    kind: HistoryPage
    listKind: HistoryPageList
    plural: historypages
    singular: historypage
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A HistoryPage holds a part of the fleet's history. The hub writes it, and
          `berth history` reads it.
        properties:
          entries:
            default: []
            description: In the order in which they were recorded.
            items:
              description: One thing that has happened. It has only the fields that concern its type.
              properties:
                cluster:
                  description: The cluster of a move.
                  type: string
                clusters:
                  description: The clusters that have entered and left the Placement.
                  nullable: true
                  properties:
                    added:
                      description: The first 20 of them.
                      items:
                        type: string
                      type: array
                    addedCount:
                      default: 0
                      description: The number of clusters that have entered.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    removed:
                      description: The first 20 of them.
                      items:
                        properties:
                          detail:
                            description: The taint, the label or the like that has led to that.
                            type: string
                          name:
                            description: The cluster.
                            type: string
                          reason:
                            description: Its verdict in `berth explain placement`, such as Tainted, or Deleted.
                            type: string
                        required:
                        - detail
                        - name
                        - reason
                        type: object
                      type: array
                    removedCounts:
                      additionalProperties:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      description: The number of clusters that have left, for each reason.
                      type: object
                  type: object
                count:
                  description: >-
                    The number of dropped entries, of approved removals, or of the clusters that a
                    rollout has reached.
                  format: uint32
                  minimum: 0.0
                  nullable: true
                  type: integer
                detail:
                  description: What the other fields cannot say, such as the reason of a Pause or of a failure.
                  type: string
                fromNode:
                  description: Its node, if it had one.
                  type: string
                generation:
                  description: That policy's generation.
                  format: int64
                  nullable: true
                  type: integer
                group:
                  description: The decision group of a rollout's step.
                  format: uint32
                  minimum: 0.0
                  nullable: true
                  type: integer
                id:
                  description: Entries with the same ID are about the same thing, and count once.
                  type: string
                manager:
                  description: The field manager that last wrote the spec of the policy or the Pause.
                  type: string
                namespace:
                  description: The namespace of the evicted pod.
                  type: string
                pause:
                  description: The name of the Pause.
                  type: string
                placement:
                  description: The Placement that it concerns, as namespace/name.
                  type: string
                pod:
                  description: The evicted pod.
                  type: string
                policies:
                  description: The policies that the Pause names. There is none if it applies to all.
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
                  type: array
                policy:
                  description: The policy that it concerns.
                  nullable: true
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
                restores:
                  description: Whether the move was to return the pod to its own constraints.
                  type: boolean
                result:
                  description: How the move has ended, or Started.
                  enum:
                  - Started
                  - Moved
                  - Failed
                  - Dropped
                  - null
                  nullable: true
                  type: string
                time:
                  description: When it happened. For a move, that is its start by the agent's clock.
                  format: date-time
                  type: string
                toNode:
                  description: The node of its replacement, if that has one.
                  type: string
                type:
                  description: What has happened.
                  enum:
                  - Move
                  - DecisionsChanged
                  - RemovalsApproved
                  - PlacementDeleted
                  - PolicyCreated
                  - PolicyEdited
                  - PolicyDeleted
                  - RolloutStep
                  - RolloutHalted
                  - RolloutComplete
                  - Paused
                  - Resumed
                  - PauseExpired
                  - EntriesDropped
                  type: string
              required:
              - id
              - time
              - type
              type: object
            type: array
        type: object
    served: true
    storage: true
