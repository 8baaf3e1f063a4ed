# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: clusterimports.berth.dev
spec:
  conversion:
    strategy: None
  group: berth.dev
  names:
    categories:
    - berth
    kind: ClusterImport
    listKind: ClusterImportList
    plural: clusterimports
    shortNames:
    - cimport
    singular: clusterimport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.placementRef.name
      name: Placement
      type: string
    - jsonPath: .spec.source
      name: Source
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.imported
      name: Imported
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A ClusterImport installs an agent in hosted clusters, or in those that Open
          Cluster Management manages, and joins them to this hub.
        properties:
          spec:
            description: Which clusters to import.
            properties:
              agent:
                description: The agent that is installed.
                nullable: true
                properties:
                  image:
                    description: >-
                      The agent's image. The default is the hosting cluster's own, or with the source
                      Klusterlet the hub's --agent-image. It may differ from that only in its tag or
                      digest.
                    nullable: true
                    type: string
                  maxMode:
                    description: >-
                      The agent's --max-mode. The default is Enforce. It is lowered to the hosting
                      cluster's own, and with the source Klusterlet to Enforce.
                    enum:
                    - Audit
                    - Enforce
                    - Evict
                    - null
                    nullable: true
                    type: string
                type: object
              clusterSet:
                description: >-
                  The cluster set of the imported clusters. It must be bound to this namespace.
                  Without it, a new cluster is in the set default.
                nullable: true
                type: string
              copyLabels:
                description: >-
                  The keys of the source's labels to keep on the ManagedCluster. In each, *
                  stands for any text and ? for one character.
                items:
                  type: string
                maxItems: 64
                type: array
              mode:
                default: Audit
                description: Audit only lists what it would import. Enforce imports it.
                enum:
                - Audit
                - Enforce
                type: string
              nameTemplate:
                description: >-
                  The ManagedCluster's name. It must hold {name}, and may hold {host} and
                  {namespace}. The default is {host}-{name}.
                nullable: true
                type: string
              onSourceDeleted:
                description: >-
                  Keep, the default, leaves the ManagedCluster when its source is deleted. Detach
                  deletes it.
                enum:
                - Keep
                - Detach
                - null
                nullable: true
                type: string
              placementRef:
                description: >-
                  The Placement, in this namespace, that selects the hosting clusters. With the
                  source Klusterlet, it selects the clusters themselves.
                properties:
                  name:
                    description: The Placement's name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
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
                description: How a change reaches the hosting clusters. Without it, all get it at once.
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
              selector:
                description: Narrows the policy to sources with these labels.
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
              source:
                description: "What stands for a cluster: HyperShift's HostedCluster, Kamaji's TenantControlPlane, Cluster API's Cluster, or a ManagedCluster that has a klusterlet."
                enum:
                - HostedCluster
                - TenantControlPlane
                - ClusterAPI
                - Klusterlet
                type: string
            required:
            - placementRef
            - source
            type: object
          status:
            default:
              observedGeneration: 0
            description: >-
              How the policy stands across the clusters that its Placement selects, and how
              each source stands.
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
              failed:
                description: The number of sources that need a person's help.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              imported:
                description: The number of sources whose cluster has joined and is connected.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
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
              sources:
                description: "The first 500 sources: the failed ones, the waiting ones, and then the imported ones."
                items:
                  description: One object that stands for a cluster.
                  properties:
                    cluster:
                      default: ""
                      description: The name of its ManagedCluster.
                      type: string
                    host:
                      description: The hosting cluster. A ClusterReport leaves it out.
                      type: string
                    message:
                      description: The cause and the fix.
                      type: string
                    name:
                      default: ""
                      description: The source's name.
                      type: string
                    namespace:
                      description: The source's namespace.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    state:
                      default: ""
                      description: Imported, Waiting or Failed.
                      type: string
                  type: object
                type: array
              unknown:
                default: 0
                description: The clusters that are out of reach or have not confirmed this generation.
                format: uint32
                minimum: 0.0
                type: integer
              waiting:
                description: >-
                  The number of sources that wait for something that comes by itself, or for the
                  mode Enforce.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
