# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: footprints.berth.dev
spec:
  conversion:
    strategy: None
  group: berth.dev
  names:
    categories:
    - berth
    kind: Footprint
    listKind: FootprintList
    plural: footprints
    shortNames:
    - fprint
    singular: footprint
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Replicas
      type: integer
    - jsonPath: .spec.requests.cpu
      name: CPU
      type: string
    - jsonPath: .spec.requests.memory
      name: Memory
      type: string
    - jsonPath: .spec.holdFor
      name: Hold
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A Footprint is the capacity that one workload needs. A Placement that names it
          selects only clusters that have it.
        properties:
          spec:
            description: The capacity that one workload needs, such as one hosted control plane.
            properties:
              holdFor:
                default: 10m
                description: >-
                  How long a newly selected cluster reserves a slot, at most 24h. Make it longer
                  than the workload takes to have all its pods scheduled.
                maxLength: 32
                type: string
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that a node must have.
                maxProperties: 32
                type: object
              replicas:
                default: 1
                description: >-
                  How many replicas the workload has. Each needs a node with another value of
                  topologyKey.
                format: uint32
                maximum: 100.0
                minimum: 1.0
                type: integer
              requests:
                additionalProperties:
                  description: >-
                    IntOrString is a type that can hold an int32 or a string.  When used in JSON or
                    YAML marshalling and unmarshalling, it produces or consumes the inner type. 
                    This allows you to have, for example, a JSON field that can accept a name or number.
                  x-kubernetes-int-or-string: true
                description: What each replica requests of one node, by resource. `pods` defaults to 1.
                maxProperties: 16
                type: object
              tolerations:
                description: The taints that the workload tolerates.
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
              topologyKey:
                default: kubernetes.io/hostname
                description: The node label whose values keep the replicas apart.
                maxLength: 317
                type: string
            required:
            - requests
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
