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
                      type: string
                    maxItems: 3
                    type: array
                  maxUnavailable:
                    default: 1
                    description: How many of this policy's moves may be under way in one cluster.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  timeout:
                    default: 10m
                    description: How long a replacement has to become Ready on a right node, such as 10m.
                    maxLength: 32
                    type: string
                type: object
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
                    description: >-
                      The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                      expressions specified by this field, but it may choose a node that violates one or
                      more of the expressions. The node that is most preferred is the one with the
                      greatest sum of weights, i.e. for each node that meets all of the scheduling
                      requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                      compute a sum by iterating through the elements of this field and adding "weight"
                      to the sum if the node matches the corresponding matchExpressions; the node(s)
                      with the highest sum are the most preferred.
                    items:
                      description: >-
                        An empty preferred scheduling term matches all objects with implicit weight 0
                        (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                        also a no-op).
                      properties:
                        preference:
                          description: A node selector term, associated with the corresponding weight.
                          properties:
                            matchExpressions:
                              description: A list of node selector requirements by node's labels.
                              items:
                                description: >-
                                  A node selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      Represents a key's relationship to a set of values. Valid operators are In,
                                      NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: >-
                                      An array of string values. If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                      be empty. If the operator is Gt or Lt, the values array must have a single
                                      element, which will be interpreted as an integer. This array is replaced during a
                                      strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchFields:
                              description: A list of node selector requirements by node's fields.
                              items:
                                description: >-
                                  A node selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      Represents a key's relationship to a set of values. Valid operators are In,
                                      NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: >-
                                      An array of string values. If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                      be empty. If the operator is Gt or Lt, the values array must have a single
                                      element, which will be interpreted as an integer. This array is replaced during a
                                      strategic merge patch.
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
                          description: >-
                            Weight associated with matching the corresponding nodeSelectorTerm, in the
                            range 1-100.
                          format: int32
                          type: integer
                      required:
                      - preference
                      - weight
                      type: object
                    type: array
                  requiredDuringSchedulingIgnoredDuringExecution:
                    description: >-
                      If the affinity requirements specified by this field are not met at scheduling
                      time, the pod will not be scheduled onto the node. If the affinity requirements
                      specified by this field cease to be met at some point during pod execution (e.g.
                      due to an update), the system may or may not try to eventually evict the pod from
                      its node.
                    properties:
                      nodeSelectorTerms:
                        description: Required. A list of node selector terms. The terms are ORed.
                        items:
                          description: >-
                            A null or empty node selector term matches no objects. The requirements of them
                            are ANDed. The TopologySelectorTerm type implements a subset of the
                            NodeSelectorTerm.
                          properties:
                            matchExpressions:
                              description: A list of node selector requirements by node's labels.
                              items:
                                description: >-
                                  A node selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      Represents a key's relationship to a set of values. Valid operators are In,
                                      NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: >-
                                      An array of string values. If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                      be empty. If the operator is Gt or Lt, the values array must have a single
                                      element, which will be interpreted as an integer. This array is replaced during a
                                      strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchFields:
                              description: A list of node selector requirements by node's fields.
                              items:
                                description: >-
                                  A node selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      Represents a key's relationship to a set of values. Valid operators are In,
                                      NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: >-
                                      An array of string values. If the operator is In or NotIn, the values array
                                      must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                      be empty. If the operator is Gt or Lt, the values array must have a single
                                      element, which will be interpreted as an integer. This array is replaced during a
                                      strategic merge patch.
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
                  Of the policies that match a pod, the highest priority governs it, then the
                  first by namespace and name.
                format: int32
                type: integer
              strategy:
                default: Merge
                description: >-
                  Merge keeps the pod's other selector keys. Replace keeps only its operating
                  system and architecture.
                enum:
                - Merge
                - Replace
                type: string
              targets:
                description: The pods that the policy is for. A pod may match any entry.
                items:
                  description: One group of pods.
                  properties:
                    namespaces:
                      description: The pods in these namespaces.
                      nullable: true
                      properties:
                        names:
                          description: The namespaces' names.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        selector:
                          description: The namespaces' labels. An empty selector matches all.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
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
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                      type: object
                    podSelector:
                      description: Narrows the target to pods with these labels.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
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
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                  type: object
                maxItems: 32
                minItems: 1
                type: array
              tolerations:
                description: Tolerations that the pods get beside their own.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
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
            description: How the policy stands across the clusters that its Placement selects.
            nullable: true
            properties:
              clusters:
                default: []
                description: The first 20 clusters that fall short, the non-compliant ones first.
                items:
                  description: Why one cluster is not compliant.
                  properties:
                    message:
                      description: What is wrong there.
                      type: string
                    name:
                      description: The cluster. Its ClusterReport has the same name.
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
                description: Accepted, RolledOut and Compliant.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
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
              selected:
                default: 0
                description: The number of clusters that the policy is sent to.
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
