# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: labelpropagations.berth.dev
spec:
  conversion:
    strategy: None
  group: berth.dev
  names:
    categories:
    - berth
    kind: LabelPropagation
    listKind: LabelPropagationList
    plural: labelpropagations
    shortNames:
    - lprop
    singular: labelpropagation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.placementRef.name
      name: Placement
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.selected
      name: Selected
      type: integer
    - jsonPath: .status.compliant
      name: Compliant
      type: integer
    - jsonPath: .status.nonCompliant
      name: Non-compliant
      type: integer
    - jsonPath: .status.unknown
      name: Unknown
      type: integer
    - jsonPath: .status.rollout.phase
      name: Rollout
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A LabelPropagation copies labels to nodes, namespaces and pods, and taints to
          nodes, in the clusters that a Placement selects.
        properties:
          spec:
            description: Which labels and taints to copy, in the clusters that a Placement selects.
            properties:
              mode:
                default: Audit
                description: Audit only reports. Enforce also writes labels and taints.
                enum:
                - Audit
                - Enforce
                type: string
              placementRef:
                description: The Placement, in this namespace, that selects the clusters.
                properties:
                  name:
                    description: The Placement's name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              priority:
                default: 0
                description: >-
                  Of the policies that give a key different values, the highest priority wins,
                  then the first by namespace and name.
                format: int32
                type: integer
              prune:
                default: false
                description: >-
                  Whether the labels and taints that Berth added are removed when the policy is
                  deleted or the cluster is deselected.
                type: boolean
              revisionHistoryLimit:
                description: >-
                  How many earlier specs the hub keeps for `berth rollout undo`. The default is
                  10.
                format: uint32
                maximum: 100.0
                minimum: 0.0
                nullable: true
                type: integer
              rollout:
                description: How a change reaches the clusters. Without it, all get it at once.
                nullable: true
                properties:
                  maxFailures:
                    default: 0
                    description: "How many clusters may fail without halting the rollout: a number, or a percentage of those selected, rounded down."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  minSuccessTime:
                    default: 0s
                    description: How long a group must stay compliant before the next one gets the change.
                    maxLength: 32
                    type: string
                  progressDeadline:
                    default: 30m
                    description: How long a cluster has to become compliant before it counts as failed.
                    maxLength: 32
                    type: string
                  type:
                    default: All
                    description: >-
                      All sends a change to every cluster at once. ProgressivePerGroup sends it to
                      one decision group at a time.
                    enum:
                    - All
                    - ProgressivePerGroup
                    type: string
                type: object
              rules:
                description: What to copy. Of two rules that give a key different values, the first wins.
                items:
                  description: Some labels and taints, and the way that they take.
                  properties:
                    from:
                      description: >-
                        The kind of object that they are read from, or Inline for the values in this
                        rule.
                      enum:
                      - MachineSet
                      - HostedCluster
                      - ManagedCluster
                      - Namespace
                      - NodePool
                      - Node
                      - Inline
                      type: string
                    inline:
                      description: "The labels and taints of a rule with from: Inline."
                      nullable: true
                      properties:
                        labels:
                          additionalProperties:
                            type: string
                          description: The labels that every target gets.
                          maxProperties: 64
                          type: object
                        taints:
                          description: The taints that every target gets. Only Nodes have taints.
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
                          maxItems: 64
                          type: array
                      type: object
                    keys:
                      description: >-
                        The keys of the labels to copy. In each, * stands for any text and ? for one
                        character.
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    selector:
                      description: Narrows the rule to sources with these labels.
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
                    taintKeys:
                      description: >-
                        The keys of the taints to copy from a MachineSet or a NodePool, with the same
                        wildcards.
                      items:
                        type: string
                      maxItems: 64
                      type: array
                    targetSelector:
                      description: Narrows the rule to targets with these labels.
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
                    to:
                      description: The kind of object that gets them.
                      enum:
                      - Node
                      - Namespace
                      - Pod
                      type: string
                  required:
                  - from
                  - to
                  type: object
                maxItems: 32
                minItems: 1
                type: array
            required:
            - placementRef
            - rules
            type: object
          status:
            default:
              observedGeneration: 0
            description: How the policy stands across the clusters that its Placement selects.
            nullable: true
            properties:
              clusters:
                default: []
                description: The first 20 clusters that are non-compliant or unknown, in that order.
                items:
                  description: Why one cluster is not compliant.
                  properties:
                    message:
                      description: What is wrong there.
                      type: string
                    name:
                      description: The cluster. Its ClusterReport has the same name.
                      type: string
                    reason:
                      description: >-
                        AgentTooOld, EvictionsSuspended or TooManyPolicies, if the hub withholds the
                        policy's spec from the cluster.
                      type: string
                    state:
                      description: NonCompliant or Unknown.
                      type: string
                  required:
                  - message
                  - name
                  - state
                  type: object
                type: array
              compliant:
                default: 0
                description: The clusters that have confirmed this generation and found nothing wrong.
                format: uint32
                minimum: 0.0
                type: integer
              conditions:
                default: []
                description: >-
                  Accepted, RolledOut, Compliant and Matched, for GitOps tools Ready and Stalled,
                  and Paused while a Pause applies.
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause in a sentence, for people.
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause in one word, for programs.
                      type: string
                    status:
                      description: "`True`, `False` or `Unknown`."
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              nonCompliant:
                default: 0
                description: The clusters that found something wrong, or cannot use the policy.
                format: uint32
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              placement:
                description: >-
                  The Placement of the last generation that went to every cluster. A refused edit
                  does not change it.
                type: string
              rollout:
                description: The progress of a rollout of the type ProgressivePerGroup.
                nullable: true
                properties:
                  admitted:
                    description: The hub's own record of which clusters get this generation.
                    nullable: true
                    properties:
                      failed:
                        default: ""
                        description: The clusters that have failed.
                        type: string
                      mending:
                        default: ""
                        description: >-
                          The clusters that came with moves of an earlier generation, whose failure is
                          not held against this one.
                        type: string
                      passed:
                        default: ""
                        description: The clusters that have passed.
                        type: string
                      placement:
                        description: >-
                          The Placement that this spec names. The clusters keep the spec under it while a
                          later edit is refused.
                        type: string
                      spec:
                        default: ""
                        description: A digest of the spec, without its rollout, that the clusters were admitted to.
                        type: string
                      trying:
                        default: ""
                        description: The clusters that have their turn.
                        type: string
                    type: object
                  compliantSince:
                    description: Since when this step's clusters have all been compliant.
                    format: date-time
                    nullable: true
                    type: string
                  failed:
                    default: 0
                    description: The number of clusters that have failed.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  failures:
                    description: The first 20 clusters that failed, and why.
                    items:
                      properties:
                        message:
                          default: ""
                          description: What went wrong there.
                          type: string
                        name:
                          default: ""
                          description: The cluster.
                          type: string
                      type: object
                    type: array
                  generation:
                    default: 0
                    description: The generation that is rolled out.
                    format: int64
                    type: integer
                  group:
                    description: >-
                      The index of the decision group of the current step. Absent in a last step for
                      clusters that joined a group after its step.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  pauses:
                    description: >-
                      When Pauses have held this step. That time counts towards neither
                      minSuccessTime nor progressDeadline.
                    items:
                      properties:
                        from:
                          description: When it began.
                          format: date-time
                          type: string
                        to:
                          description: When it ended. Absent while it lasts.
                          format: date-time
                          nullable: true
                          type: string
                      required:
                      - from
                      type: object
                    type: array
                  phase:
                    default: Progressing
                    description: Progressing, Halted or Complete.
                    enum:
                    - Progressing
                    - Halted
                    - Complete
                    type: string
                  releasedGeneration:
                    description: >-
                      The generation that clusters get until it is their turn. Absent if none has
                      been released.
                    format: int64
                    nullable: true
                    type: integer
                  step:
                    default: 0
                    description: The number of steps that have begun.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  stepStartedAt:
                    description: When this step began.
                    format: date-time
                    nullable: true
                    type: string
                  updated:
                    default: 0
                    description: The number of selected clusters that get this generation.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              selected:
                default: 0
                description: >-
                  The number of clusters that the policy is sent to, and of those that only their
                  health keeps from it.
                format: uint32
                minimum: 0.0
                type: integer
              unknown:
                default: 0
                description: The clusters that are out of reach or have not confirmed this generation.
                format: uint32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
