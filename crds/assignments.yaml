# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: assignments.berth.dev
spec:
  conversion:
    strategy: None
  group: berth.dev
  names:
    categories:
    - berth
    kind: Assignment
    listKind: AssignmentList
    plural: assignments
    shortNames:
    - asgn
    singular: assignment
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.placement.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.placement.name
      name: Placement
      type: string
    - jsonPath: .spec.decisionGroup.index
      name: Group
      type: integer
    - jsonPath: .spec.withdrawnAt
      name: Withdrawn
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          An Assignment says that a Placement on the hub selects this cluster, and holds
          that Placement's policies.
        properties:
          spec:
            description: >-
              One Placement's decision for this cluster. The agent writes it from what the
              hub sends.
            properties:
              clusterLabels:
                additionalProperties:
                  type: string
                description: The ManagedCluster's labels on the hub, if a policy reads them.
                nullable: true
                type: object
              decisionGroup:
                default:
                  index: 0
                description: The Placement's decision group that holds this cluster.
                properties:
                  index:
                    description: The group's place in the order of rollout, from 0.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  name:
                    description: The group's name, if it has one.
                    type: string
                required:
                - index
                type: object
              nodePools:
                description: >-
                  This cluster's NodePools in its hosting cluster, if it has one and a policy
                  reads them.
                nullable: true
                properties:
                  error:
                    description: >-
                      Why they are not known, if they are not. Their labels and taints then stay as
                      they are.
                    type: string
                  pools:
                    description: The NodePools, by name.
                    items:
                      description: One NodePool of a hosted cluster.
                      properties:
                        labels:
                          additionalProperties:
                            type: string
                          description: Its own labels, which a rule's selector is matched against.
                          type: object
                        name:
                          default: ""
                          description: The NodePool's name.
                          type: string
                        nodeLabels:
                          additionalProperties:
                            type: string
                          description: The labels that it declares for its Nodes.
                          type: object
                        taints:
                          description: The taints that it declares for its Nodes.
                          items:
                            description: A Node has at most one taint with a given key and effect.
                            properties:
                              effect:
                                description: >-
                                  NoSchedule, PreferNoSchedule or NoExecute. Berth reports a missing NoExecute
                                  taint, and never writes it.
                                type: string
                              key:
                                description: The taint's key.
                                type: string
                              value:
                                description: Its value, which may be empty.
                                type: string
                            required:
                            - effect
                            - key
                            type: object
                          type: array
                      type: object
                    type: array
                type: object
              placement:
                description: The Placement on the hub.
                properties:
                  name:
                    description: The Placement's name.
                    type: string
                  namespace:
                    description: The namespace of the Placement and its policies.
                    type: string
                required:
                - name
                - namespace
                type: object
              policies:
                description: The policies that name the Placement.
                items:
                  description: One generation of one policy.
                  properties:
                    generation:
                      description: The generation that spec belongs to.
                      format: int64
                      type: integer
                    kind:
                      description: The policy's kind.
                      type: string
                    name:
                      description: The policy's name.
                      type: string
                    restriction:
                      description: >-
                        What the hub last forbade the policy. It holds through a restart of the agent,
                        until the hub lifts it.
                      nullable: true
                      properties:
                        message:
                          description: The cause, in a sentence.
                          type: string
                        reason:
                          description: >-
                            Paused, StricterEdit, OutsideWindow or UnknownTimeZone. Any other restricts as
                            much.
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    settledSeconds:
                      description: >-
                        For how long the agent has been connected since then, in all. It is written in
                        steps.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    spec:
                      description: The policy's spec, without the fields that only the hub uses.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    uid:
                      description: The policy's UID on the hub.
                      type: string
                    withdrawnAt:
                      description: >-
                        When the agent came back from an outage to find the policy gone. Until that has
                        settled, the policy applies but evicts and removes nothing.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - generation
                  - kind
                  - name
                  - spec
                  - uid
                  type: object
                type: array
              settledSeconds:
                description: >-
                  For how long the agent has been connected since then, in all. It is written in
                  steps.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              withdrawnAt:
                description: >-
                  When the agent came back from an outage to find the cluster deselected. It
                  drops the Assignment once that has settled.
                format: date-time
                nullable: true
                type: string
            required:
            - placement
            type: object
          status:
            description: What the agent has done under this Assignment.
            nullable: true
            properties:
              completed:
                description: How many moves each policy has completed.
                items:
                  properties:
                    count:
                      description: Their number.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    generation:
                      description: The generation that made the moves.
                      format: int64
                      type: integer
                    policyUid:
                      description: The policy's UID on the hub.
                      type: string
                  required:
                  - count
                  - generation
                  - policyUid
                  type: object
                type: array
              moves:
                description: Moves that are under way or have failed. One that succeeds is removed.
                items:
                  description: The eviction of one pod, and the wait for its replacement.
                  properties:
                    clusterLabels:
                      additionalProperties:
                        type: string
                      description: The labels of the ManagedCluster that its nodeSelectorFrom had read.
                      type: object
                    fromNode:
                      description: The evicted pod's node, if it had one.
                      type: string
                    generation:
                      description: That policy's generation when the move started.
                      format: int64
                      type: integer
                    namespace:
                      description: The pod's namespace.
                      type: string
                    otherPolicies:
                      description: >-
                        The other policies in the mode Evict that the pod broke, as namespace/name. The
                        move counts against them too.
                      items:
                        type: string
                      type: array
                    owner:
                      description: The controller that makes the replacement.
                      properties:
                        apiVersion:
                          description: Its API group and version.
                          type: string
                        kind:
                          description: Its kind.
                          type: string
                        name:
                          description: Its name.
                          type: string
                        uid:
                          description: Its UID.
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      - uid
                      type: object
                    phase:
                      description: >-
                        Moving and Failed count against maxUnavailable. Recovered has failed, but its
                        owner is healthy again.
                      enum:
                      - Moving
                      - Failed
                      - Recovered
                      type: string
                    pod:
                      description: The evicted pod's name.
                      type: string
                    podUid:
                      description: The evicted pod's UID.
                      type: string
                    policy:
                      description: The name of the policy that started the move.
                      type: string
                    policyNamespace:
                      description: >-
                        That policy's namespace on the hub. If it is absent, it is that of the
                        Assignment's Placement.
                      type: string
                    policyUid:
                      description: That policy's UID on the hub.
                      type: string
                    requests:
                      additionalProperties:
                        type: string
                      description: What the replacement requests. Other moves leave this much free on that node.
                      type: object
                    restores:
                      description: Whether the move is to return the pod to its own constraints.
                      type: boolean
                    roomOn:
                      description: A node that had room for the replacement. The scheduler may choose another.
                      type: string
                    startedAt:
                      description: When the move was recorded.
                      format: date-time
                      type: string
                    wanted:
                      description: >-
                        The move is done when this many of the owner's pods are Ready on nodes that
                        satisfy the policy.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  required:
                  - generation
                  - namespace
                  - owner
                  - phase
                  - pod
                  - podUid
                  - policy
                  - policyUid
                  - requests
                  - roomOn
                  - startedAt
                  - wanted
                  type: object
                type: array
              unreported:
                description: Moves that have ended, until the hub has them in its history.
                items:
                  description: What the hub's history is told of one move.
                  properties:
                    detail:
                      description: For a failure, what has become of the replacement.
                      type: string
                    droppedBefore:
                      default: 0
                      description: How many earlier reports were dropped, because too many waited for the hub.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    fromNode:
                      description: The evicted pod's node, if it had one.
                      type: string
                    generation:
                      description: That policy's generation.
                      format: int64
                      type: integer
                    namespace:
                      description: The pod's namespace.
                      type: string
                    pod:
                      description: The evicted pod's name.
                      type: string
                    podUid:
                      description: The evicted pod's UID, which tells this move from any other in the cluster.
                      type: string
                    policy:
                      description: The policy that started the move.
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
                      description: Started, Moved, Failed or Dropped.
                      enum:
                      - Started
                      - Moved
                      - Failed
                      - Dropped
                      type: string
                    startedAt:
                      description: When the move was recorded.
                      format: date-time
                      type: string
                    toNode:
                      description: Its replacement's node, if it has one.
                      type: string
                  required:
                  - generation
                  - namespace
                  - pod
                  - podUid
                  - policy
                  - result
                  - startedAt
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
