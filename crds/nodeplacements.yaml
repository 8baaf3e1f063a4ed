# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: nodeplacements.berth.dev
spec:
  conversion:
    strategy: None
  group: berth.dev
  names:
    categories:
    - berth
    kind: NodePlacement
    listKind: NodePlacementList
    plural: nodeplacements
    shortNames:
    - npl
    singular: nodeplacement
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
          A NodePlacement keeps pods on chosen nodes, in the clusters that a Placement
          selects.
        properties:
          spec:
            description: Where pods must run, in the clusters that a Placement selects.
            properties:
              avoidNodes:
                description: Keeps the pods off the nodes that this selector matches.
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
              combine:
                description: >-
                  Of the Exclusive policies that match a pod, only the first governs it. That is
                  the default. Every Additive one applies on top.
                enum:
                - Exclusive
                - Additive
                - null
                nullable: true
                type: string
              eviction:
                description: Limits on moving running pods, in the mode Evict.
                nullable: true
                properties:
                  allow:
                    description: Risks that you accept. A pod that carries any other is reported and stays.
                    items:
                      enum:
                      - SingleReplica
                      - StatefulSet
                      - LocalData
                      - DoNotEvict
                      type: string
                    maxItems: 4
                    type: array
                  maxUnavailable:
                    default: 1
                    description: How many of this policy's moves may be under way in one cluster.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  scratchVolumes:
                    description: >-
                      Names of emptyDir, hostPath and ephemeral volumes whose data may be lost in a
                      move.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  timeout:
                    default: 10m
                    description: >-
                      How long a replacement has to become Ready on a node that satisfies the policy,
                      such as 10m.
                    maxLength: 32
                    type: string
                  windows:
                    description: >-
                      Evictions start only inside one of these. Without any, they may start at any
                      time.
                    items:
                      description: A time of the week in which evictions may start.
                      properties:
                        days:
                          description: The days on which it opens. The default is every day.
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          minItems: 1
                          nullable: true
                          type: array
                        duration:
                          description: How long it stays open, such as 4h. It may last past midnight, and at most 168h.
                          maxLength: 32
                          type: string
                        start:
                          description: The local time at which it opens, on a 24-hour clock, such as "02:00".
                          maxLength: 32
                          type: string
                        timeZone:
                          description: >-
                            An IANA time zone, such as Europe/Berlin. The default is the ManagedCluster's
                            annotation berth.dev/time-zone, and then UTC.
                          maxLength: 64
                          nullable: true
                          type: string
                      required:
                      - duration
                      - start
                      type: object
                    maxItems: 16
                    minItems: 1
                    nullable: true
                    type: array
                type: object
              failurePolicy:
                description: "While no agent answers: Ignore, the default, lets a targeted pod be created unsteered. Fail refuses it, where the agent has --allow-fail-closed."
                enum:
                - Ignore
                - Fail
                - null
                nullable: true
                type: string
              mode:
                default: Audit
                description: Audit only reports. Enforce also steers new pods. Evict also moves running ones.
                enum:
                - Audit
                - Enforce
                - Evict
                type: string
              nodeAffinity:
                description: >-
                  Node affinity, as in a pod. A node must meet both these required terms and the
                  pod's own.
                nullable: true
                properties:
                  preferredDuringSchedulingIgnoredDuringExecution:
                    description: The nodes that the scheduler favours. They move no pod.
                    items:
                      properties:
                        preference:
                          description: What a node must meet to be favoured.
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
                            matchFields:
                              description: Requirements on the node's name, which must all hold.
                              items:
                                properties:
                                  key:
                                    description: The node's field, which must be `metadata.name`.
                                    type: string
                                  operator:
                                    description: "`In` or `NotIn`."
                                    type: string
                                  values:
                                    description: One node's name.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        weight:
                          description: How much such a node is favoured, from 1 to 100.
                          format: int32
                          type: integer
                      required:
                      - preference
                      - weight
                      type: object
                    type: array
                  requiredDuringSchedulingIgnoredDuringExecution:
                    description: The nodes that a pod may run on.
                    properties:
                      nodeSelectorTerms:
                        description: Alternatives, of which a node must meet one.
                        items:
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
                            matchFields:
                              description: Requirements on the node's name, which must all hold.
                              items:
                                properties:
                                  key:
                                    description: The node's field, which must be `metadata.name`.
                                    type: string
                                  operator:
                                    description: "`In` or `NotIn`."
                                    type: string
                                  values:
                                    description: One node's name.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        type: array
                    required:
                    - nodeSelectorTerms
                    type: object
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that a pod's node must have.
                maxProperties: 32
                type: object
              nodeSelectorFrom:
                description: >-
                  Further labels that a pod's node must have, whose values come from the labels
                  of the ManagedCluster.
                items:
                  description: One key of a node selector, with a value for each cluster.
                  properties:
                    clusterLabel:
                      description: The key of the ManagedCluster's label that holds the value.
                      type: string
                    key:
                      description: The key of the node's label.
                      type: string
                  required:
                  - clusterLabel
                  - key
                  type: object
                maxItems: 32
                type: array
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
                  Of the policies that match a pod, the highest priority comes first, then the
                  first by namespace and name.
                format: int32
                type: integer
              restore:
                description: >-
                  If true, the policy stops steering. In the mode Evict it also moves the pods
                  that it has steered back under their own constraints.
                nullable: true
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
              strategy:
                default: Merge
                description: >-
                  Merge keeps the pod's other selector keys. Replace keeps only its operating
                  system, architecture and hostname. ReplaceAll does the same to its node affinity too.
                enum:
                - Merge
                - Replace
                - ReplaceAll
                type: string
              targets:
                description: The pods that the policy is for. A pod may match any entry.
                items:
                  description: >-
                    One group of pods. It has exactly one field beside podSelector, resources and
                    ownerKinds.
                  properties:
                    catalogSources:
                      description: >-
                        The catalog pods and unpack Jobs of these OLM CatalogSources. They also get
                        what their CatalogSource declares.
                      nullable: true
                      properties:
                        names:
                          description: The objects' names.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        namespaces:
                          description: >-
                            The namespaces that hold the objects. For a ClusterExtension, the one that it
                            installs into.
                          nullable: true
                          properties:
                            names:
                              description: The namespaces' names, or prefixes that end in *.
                              items:
                                type: string
                              maxItems: 256
                              type: array
                            selector:
                              description: The namespaces' labels. An empty selector matches all.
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
                          type: object
                        selector:
                          description: The objects' labels.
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
                      type: object
                    clusterExtensions:
                      description: >-
                        The operator pods of these OLM v1 ClusterExtensions. They also get what their
                        ClusterExtension declares.
                      nullable: true
                      properties:
                        names:
                          description: The objects' names.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        namespaces:
                          description: >-
                            The namespaces that hold the objects. For a ClusterExtension, the one that it
                            installs into.
                          nullable: true
                          properties:
                            names:
                              description: The namespaces' names, or prefixes that end in *.
                              items:
                                type: string
                              maxItems: 256
                              type: array
                            selector:
                              description: The namespaces' labels. An empty selector matches all.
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
                          type: object
                        selector:
                          description: The objects' labels.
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
                      type: object
                    hostedClusters:
                      description: >-
                        The control-plane pods of these HyperShift HostedClusters. They also get what
                        their HostedCluster declares.
                      nullable: true
                      properties:
                        includeKlusterlet:
                          description: >-
                            If true, the target also covers the namespace in which ACM runs each hosted
                            cluster's klusterlet.
                          nullable: true
                          type: boolean
                        names:
                          description: The objects' names.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        namespaces:
                          description: The namespaces that hold the objects.
                          nullable: true
                          properties:
                            names:
                              description: The namespaces' names, or prefixes that end in *.
                              items:
                                type: string
                              maxItems: 256
                              type: array
                            selector:
                              description: The namespaces' labels. An empty selector matches all.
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
                          type: object
                        selector:
                          description: The objects' labels.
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
                      type: object
                    namespaces:
                      description: The pods in these namespaces.
                      nullable: true
                      properties:
                        names:
                          description: The namespaces' names, or prefixes that end in *.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        selector:
                          description: The namespaces' labels. An empty selector matches all.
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
                      type: object
                    ownerKinds:
                      description: >-
                        Narrows the target to pods whose controller is of one of these kinds, such as
                        Job. Deployment counts as one too.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    podSelector:
                      description: Narrows the target to pods with these labels.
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
                    resources:
                      description: >-
                        Narrows the target to pods that request one of these resources, such as
                        nvidia.com/gpu.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    subscriptions:
                      description: >-
                        The operator pods of these OLM Subscriptions. They also get what their
                        Subscription declares.
                      nullable: true
                      properties:
                        names:
                          description: The objects' names.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        namespaces:
                          description: >-
                            The namespaces that hold the objects. For a ClusterExtension, the one that it
                            installs into.
                          nullable: true
                          properties:
                            names:
                              description: The namespaces' names, or prefixes that end in *.
                              items:
                                type: string
                              maxItems: 256
                              type: array
                            selector:
                              description: The namespaces' labels. An empty selector matches all.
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
                          type: object
                        selector:
                          description: The objects' labels.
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
                      type: object
                    tenantControlPlanes:
                      description: >-
                        The control-plane pods of these Kamaji TenantControlPlanes. They also get what
                        their TenantControlPlane declares.
                      nullable: true
                      properties:
                        names:
                          description: The objects' names.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        namespaces:
                          description: >-
                            The namespaces that hold the objects. For a ClusterExtension, the one that it
                            installs into.
                          nullable: true
                          properties:
                            names:
                              description: The namespaces' names, or prefixes that end in *.
                              items:
                                type: string
                              maxItems: 256
                              type: array
                            selector:
                              description: The namespaces' labels. An empty selector matches all.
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
                          type: object
                        selector:
                          description: The objects' labels.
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
                      type: object
                  type: object
                maxItems: 32
                minItems: 1
                type: array
              tolerations:
                description: Tolerations that the pods get beside their own.
                items:
                  properties:
                    effect:
                      description: "`NoSchedule`, `PreferNoSchedule` or `NoExecute`. Empty means all three."
                      type: string
                    key:
                      description: The key of the taints to tolerate. Empty, with `Exists`, means every taint.
                      type: string
                    operator:
                      description: "`Equal`, the default, compares the taint's value. `Exists` takes any value."
                      type: string
                    tolerationSeconds:
                      description: How long a pod stays under a `NoExecute` taint. The default is for ever.
                      format: int64
                      type: integer
                    value:
                      description: The value that the taint must have. Leave it out with `Exists`.
                      type: string
                  type: object
                maxItems: 32
                type: array
              whenUnsatisfiable:
                default: Skip
                description: "For a pod that no node could take once steered: Skip leaves it as it is and reports it. Pend steers it anyway."
                enum:
                - Skip
                - Pend
                type: string
            required:
            - placementRef
            - targets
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
