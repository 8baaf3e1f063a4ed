# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: placements.cluster.open-cluster-management.io
spec:
  conversion:
    strategy: None
  group: cluster.open-cluster-management.io
  names:
    kind: Placement
    listKind: PlacementList
    plural: placements
    singular: placement
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="PlacementSatisfied")].status
      name: Succeeded
      type: string
    - jsonPath: .status.conditions[?(@.type=="PlacementSatisfied")].reason
      name: Reason
      type: string
    - jsonPath: .status.numberOfSelectedClusters
      name: SelectedClusters
      type: integer
    - jsonPath: .status.conditions[?(@.type=="PlacementMisconfigured")].status
      name: Misconfigured
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          Selects clusters from the sets that are bound to its namespace.
          PlacementDecisions list the result.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which clusters to select, and how to group them.
            properties:
              clusterSets:
                description: The bound sets to select from. Empty means all of them.
                items:
                  type: string
                type: array
              decisionStrategy:
                description: How the selected clusters are divided.
                properties:
                  groupStrategy:
                    description: >-
                      Divides the selected clusters into numbered groups, which a rollout takes in
                      order.
                    properties:
                      clustersPerDecisionGroup:
                        anyOf:
                        - type: integer
                        - type: string
                        default: 100%
                        description: "The largest size of a group: a number, or a percentage of the selected clusters such as `25%`."
                        pattern: ^((100|[1-9][0-9]{0,1})%|[1-9][0-9]*)$
                        x-kubernetes-int-or-string: true
                      decisionGroups:
                        description: >-
                          Named groups, which come first. A cluster joins the first that it matches; the
                          rest form unnamed groups.
                        items:
                          properties:
                            groupClusterSelector:
                              description: The selected clusters that belong to the group. Empty matches all.
                              properties:
                                claimSelector:
                                  description: Tests its claims.
                                  properties:
                                    matchExpressions:
                                      description: Tests that must all pass, written as for labels, with a claim's name as the key.
                                      items:
                                        properties:
                                          key:
                                            description: The key to test.
                                            type: string
                                          operator:
                                            description: In, NotIn, Exists or DoesNotExist.
                                            type: string
                                          values:
                                            description: At least one value for In and NotIn, and none for the other operators.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                labelSelector:
                                  description: Tests the ManagedCluster's labels.
                                  properties:
                                    matchExpressions:
                                      description: Tests that must all pass.
                                      items:
                                        properties:
                                          key:
                                            description: The key to test.
                                            type: string
                                          operator:
                                            description: In, NotIn, Exists or DoesNotExist.
                                            type: string
                                          values:
                                            description: At least one value for In and NotIn, and none for the other operators.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: Labels that must all be present with these values.
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                              type: object
                            groupName:
                              description: >-
                                The value of the label `cluster.open-cluster-management.io/decision-group-name`
                                on the group's decisions.
                              pattern: ^[a-zA-Z0-9][-A-Za-z0-9_.]{0,61}[a-zA-Z0-9]$
                              type: string
                          required:
                          - groupClusterSelector
                          - groupName
                          type: object
                        type: array
                    type: object
                type: object
              numberOfClusters:
                description: >-
                  How many of the best-ranked clusters to select. Without it, all that pass are
                  selected.
                format: int32
                type: integer
              predicates:
                description: A cluster must match one of these. Empty lets every cluster through.
                items:
                  properties:
                    requiredClusterSelector:
                      description: A cluster must match every part that is given.
                      properties:
                        celSelector:
                          description: Tests the whole object with CEL.
                          properties:
                            celExpressions:
                              description: Expressions over the variable `managedCluster` that must all be true.
                              items:
                                type: string
                              type: array
                          type: object
                        claimSelector:
                          description: Tests its claims.
                          properties:
                            matchExpressions:
                              description: Tests that must all pass, written as for labels, with a claim's name as the key.
                              items:
                                properties:
                                  key:
                                    description: The key to test.
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    type: string
                                  values:
                                    description: At least one value for In and NotIn, and none for the other operators.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        labelSelector:
                          description: Tests the ManagedCluster's labels.
                          properties:
                            matchExpressions:
                              description: Tests that must all pass.
                              items:
                                properties:
                                  key:
                                    description: The key to test.
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    type: string
                                  values:
                                    description: At least one value for In and NotIn, and none for the other operators.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                      type: object
                  type: object
                type: array
              prioritizerPolicy:
                description: How clusters are ranked.
                properties:
                  configurations:
                    description: Prioritizers to add, or to give another weight.
                    items:
                      properties:
                        scoreCoordinate:
                          description: Where the score comes from.
                          properties:
                            addOn:
                              description: A score that another program reports.
                              properties:
                                resourceName:
                                  description: The name of an AddOnPlacementScore in each cluster's namespace.
                                  type: string
                                scoreName:
                                  description: The name of an entry in its `status.scores`.
                                  type: string
                              required:
                              - resourceName
                              - scoreName
                              type: object
                            builtIn:
                              description: Steady, Balance, ResourceAllocatableCPU or ResourceAllocatableMemory.
                              type: string
                            type:
                              default: BuiltIn
                              description: Whether `builtIn` or `addOn` applies.
                              enum:
                              - BuiltIn
                              - AddOn
                              type: string
                          required:
                          - type
                          type: object
                        weight:
                          default: 1
                          description: >-
                            What the score is multiplied by. 0 turns the prioritizer off, and a negative
                            weight prefers low scores.
                          format: int32
                          maximum: 10.0
                          minimum: -10.0
                          type: integer
                      required:
                      - scoreCoordinate
                      type: object
                    type: array
                  mode:
                    default: Additive
                    description: >-
                      Additive starts from Steady and Balance, each of weight 1. Exact uses only
                      `configurations`.
                    type: string
                type: object
              scoreRateLimit:
                default: 1m
                description: >-
                  The least time between two writes that change only scores, such as `30s`, `5m`
                  or `1h`.
                pattern: ^[0-9]+[hms]$
                type: string
              sortBy:
                default: ClusterName
                description: The order of the entries in a PlacementDecision.
                enum:
                - ClusterName
                - Score
                type: string
              spreadPolicy:
                description: How the selection is spread over topologies, such as regions.
                properties:
                  spreadConstraints:
                    description: The topologies to spread over, the most important first.
                    items:
                      properties:
                        maxSkew:
                          default: 1
                          description: How many more selected clusters a topology may have than the emptiest one.
                          format: int32
                          minimum: 1.0
                          type: integer
                        topologyKey:
                          description: A label or claim. Each of its values is one topology.
                          maxLength: 316
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                          type: string
                        topologyKeyType:
                          description: Whether `topologyKey` names a label or a claim.
                          enum:
                          - Label
                          - Claim
                          type: string
                        whenUnsatisfiable:
                          default: ScheduleAnyway
                          description: Whether to stop or go on when `maxSkew` cannot be kept.
                          enum:
                          - DoNotSchedule
                          - ScheduleAnyway
                          type: string
                      required:
                      - topologyKey
                      - topologyKeyType
                      type: object
                    maxItems: 8
                    type: array
                type: object
              tolerations:
                description: The cluster taints that this Placement accepts.
                items:
                  properties:
                    effect:
                      description: The taint's effect. Without it, every effect matches.
                      enum:
                      - NoSelect
                      - PreferNoSelect
                      - NoSelectIfNew
                      type: string
                    key:
                      description: The taint's key. Empty, with the operator Exists, matches every key.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                    operator:
                      default: Equal
                      description: Equal compares `value` with the taint's. Exists accepts any value.
                      type: string
                    tolerationSeconds:
                      description: How long after its `timeAdded` the taint is tolerated. Without it, for ever.
                      format: int64
                      type: integer
                    value:
                      description: The taint's value, for the operator Equal.
                      maxLength: 1024
                      type: string
                  type: object
                type: array
            type: object
          status:
            description: A summary of the scheduler's answer.
            properties:
              conditions:
                description: >-
                  PlacementMisconfigured says whether the spec has a fault, and
                  PlacementSatisfied whether it is met.
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: The cause in one word, for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              decisionGroups:
                description: The groups, in order.
                items:
                  properties:
                    clusterCount:
                      default: 0
                      description: How many clusters the group has.
                      format: int32
                      type: integer
                    decisionGroupIndex:
                      description: The group's position, counted from 0.
                      format: int32
                      type: integer
                    decisionGroupName:
                      description: The group's name, if it has one.
                      type: string
                    decisions:
                      description: The names of the group's PlacementDecisions.
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              lastScoreUpdateTime:
                description: When scores were last written to the PlacementDecisions.
                format: date-time
                type: string
              numberOfSelectedClusters:
                description: How many clusters the PlacementDecisions list.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
