# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: previews.berth.dev
spec:
  conversion:
    strategy: None
  group: berth.dev
  names:
    kind: Preview
    listKind: PreviewList
    plural: previews
    singular: preview
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A Preview asks agents what policies would do. It changes nothing, and is
          deleted after five minutes. `berth plan --live --pods` makes it.
        properties:
          spec:
            description: The change, and the clusters to ask.
            properties:
              clusters:
                description: The clusters. Each must be in a set that is bound to this namespace.
                items:
                  properties:
                    gets:
                      description: The indexes of the policies that would come to it or change there.
                      items:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      maxItems: 500
                      type: array
                    labels:
                      additionalProperties:
                        type: string
                      description: Its labels after the change. The default is those that its ManagedCluster has.
                      nullable: true
                      type: object
                    loses:
                      description: The indexes of the policies that would leave it.
                      items:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      maxItems: 500
                      type: array
                    name:
                      description: The cluster.
                      maxLength: 63
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 25
                minItems: 1
                type: array
              policies:
                description: The policies of this namespace that the change concerns.
                items:
                  properties:
                    kind:
                      description: The policy's kind.
                      enum:
                      - NodePlacement
                      - LabelPropagation
                      - ClusterImport
                      type: string
                    name:
                      description: The policy's name.
                      maxLength: 253
                      type: string
                    spec:
                      description: Its spec after the change.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - kind
                  - name
                  - spec
                  type: object
                maxItems: 500
                minItems: 1
                type: array
            required:
            - clusters
            - policies
            type: object
          status:
            description: The answers so far.
            nullable: true
            properties:
              answers:
                additionalProperties:
                  description: What the change would do in one cluster.
                  properties:
                    counts:
                      default:
                        blocked: 0
                        labels: 0
                        moved: 0
                        pending: 0
                        taints: 0
                      description: The exact numbers, whatever is listed.
                      properties:
                        blocked:
                          default: 0
                          description: The pods that would stay on a node that does not satisfy a policy.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        labels:
                          default: 0
                          description: The same for labels.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        moved:
                          default: 0
                          description: The pods that would be moved.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        pending:
                          default: 0
                          description: The pods whose successors would find no node.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        taints:
                          default: 0
                          description: The taints that would be added, updated or removed.
                          format: uint32
                          minimum: 0.0
                          type: integer
                      type: object
                    keys:
                      description: The labels and taints, removals first, as far as they fit.
                      items:
                        description: One label or taint that a LabelPropagation would add, update or remove.
                        properties:
                          change:
                            description: Remove, Update or Add.
                            enum:
                            - Remove
                            - Update
                            - Add
                            type: string
                          effect:
                            description: Only a taint has one.
                            nullable: true
                            type: string
                          key:
                            description: The key of the label or the taint.
                            type: string
                          kind:
                            description: The object's kind.
                            enum:
                            - Node
                            - Namespace
                            - Pod
                            type: string
                          name:
                            description: The object's name.
                            type: string
                          namespace:
                            description: The object's namespace.
                            type: string
                          new:
                            description: The value afterwards.
                            nullable: true
                            type: string
                          old:
                            description: The value now.
                            nullable: true
                            type: string
                        required:
                        - change
                        - key
                        - kind
                        - name
                        type: object
                      type: array
                    notes:
                      description: Where a policy does less than it says, or could not be checked whole.
                      items:
                        type: string
                      type: array
                    pods:
                      description: The pods, the worst first, as far as they fit.
                      items:
                        properties:
                          message:
                            description: The same in a sentence.
                            type: string
                          name:
                            description: The pod's name.
                            type: string
                          namespace:
                            description: The pod's namespace.
                            type: string
                          node:
                            description: Its node.
                            type: string
                          outcome:
                            description: Pending, Blocked or Move.
                            enum:
                            - Pending
                            - Blocked
                            - Move
                            type: string
                          policy:
                            description: The policy, as namespace/name.
                            type: string
                          reason:
                            description: What stands in the way, in one word.
                            type: string
                          remedy:
                            description: What would fix it.
                            type: string
                          roomOn:
                            description: A node with room for its replacement. The scheduler may choose another.
                            type: string
                        required:
                        - name
                        - namespace
                        - outcome
                        - policy
                        type: object
                      type: array
                    unanswered:
                      description: >-
                        Why there is no answer, if there is none. The cluster may be affected all the
                        same.
                      type: string
                  type: object
                default: {}
                description: By cluster.
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
