# Generated from the Rust types by: BERTH_WRITE_CRDS=1 cargo test -p berth-crds manifest
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    berth.dev/owned: "true"
  name: clusterreports.berth.dev
spec:
  conversion:
    strategy: None
  group: berth.dev
  names:
    categories:
    - berth
    kind: ClusterReport
    listKind: ClusterReportList
    plural: clusterreports
    shortNames:
    - creport
    singular: clusterreport
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .link.connected
      name: Connected
      type: boolean
    - jsonPath: .summary.policies
      name: Policies
      type: integer
    - jsonPath: .summary.compliant
      name: Compliant
      type: integer
    - jsonPath: .summary.findings
      name: Findings
      type: integer
    - jsonPath: .link.agentVersion
      name: Agent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A ClusterReport holds what the agent of the cluster with the same name
          observes. The hub writes it.
        properties:
          challenge:
            description: >-
              Asks the replica that serves the stream whether its agent still answers,
              because another wants to connect.
            nullable: true
            properties:
              answered:
                default: false
                description: Whether the connected agent has answered. If it does not, its stream is closed.
                type: boolean
              session:
                default: ""
                description: The stream that waits for the answer.
                type: string
            type: object
          footprints:
            description: The free slots for each Footprint that the cluster is sent.
            items:
              description: How many more copies of one generation of a Footprint fit in the cluster.
              properties:
                generation:
                  default: 0
                  description: The generation that the agent counted.
                  format: int64
                  type: integer
                name:
                  default: ""
                  description: The Footprint's name.
                  type: string
                namespace:
                  default: ""
                  description: The Footprint's namespace on the hub.
                  type: string
                reason:
                  description: Why there is no slot, if there is none.
                  type: string
                slots:
                  default: 0
                  description: >-
                    The copies that fit beside the pods that are there. The hub's holds are not yet
                    taken off.
                  format: uint32
                  minimum: 0.0
                  type: integer
                uid:
                  default: ""
                  description: The Footprint's UID.
                  type: string
              type: object
            type: array
          guests:
            description: "For a hosting cluster: its guests' NodePools, while a LabelPropagation reads NodePools."
            items:
              description: What a hosting cluster's agent has read for one of its guests.
              properties:
                cluster:
                  default: ""
                  description: The guest's ManagedCluster.
                  type: string
                hostedCluster:
                  description: Its HostedCluster as namespace/name, if one was found.
                  type: string
                hostedClusterUID:
                  description: That HostedCluster's UID.
                  type: string
                nodePools:
                  default: {}
                  description: That HostedCluster's NodePools.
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
              type: object
            type: array
          link:
            default:
              agentVersion: ""
              connected: false
              replica: ""
              session: ""
            description: The agent's latest stream to the hub.
            properties:
              agentID:
                description: A random name for the agent's process.
                type: string
              agentVersion:
                default: ""
                description: The agent's version.
                type: string
              capabilities:
                description: >-
                  What the agent can do beyond the first release. The hub sends it no spec that
                  needs more.
                items:
                  type: string
                type: array
              connected:
                default: false
                description: >-
                  Whether the stream was open when its replica last wrote. A replica that was
                  killed leaves this true.
                type: boolean
              failure:
                description: Why the cluster's own API server is failing, if it is.
                type: string
              kubeSystemUID:
                description: The UID of the cluster's namespace kube-system.
                type: string
              replica:
                default: ""
                description: The hub replica that serves the stream, by the name of its Lease.
                type: string
              session:
                default: ""
                description: Tells this stream from the agent's earlier ones.
                type: string
              standby:
                description: >-
                  Whether the agent does not lead, and only reports the failure that keeps it
                  from leading.
                type: boolean
            type: object
          policies:
            default: []
            description: One entry for each policy that the cluster holds.
            items:
              description: The state of one generation of one policy in the cluster.
              properties:
                checked:
                  default: 0
                  description: The number of objects that the policy covers.
                  format: uint32
                  minimum: 0.0
                  type: integer
                compliant:
                  default: false
                  description: Whether the cluster is as the policy says.
                  type: boolean
                counts:
                  additionalProperties:
                    format: uint32
                    minimum: 0.0
                    type: integer
                  description: The exact number of findings of each type.
                  type: object
                error:
                  description: Why the agent cannot apply the policy, if it cannot.
                  type: string
                exempt:
                  description: How many of those are pods that no policy may touch, such as a DaemonSet's.
                  format: uint32
                  minimum: 0.0
                  type: integer
                failedMoves:
                  default: 0
                  description: The number of moves that have failed.
                  format: uint32
                  minimum: 0.0
                  type: integer
                findings:
                  description: The most serious findings. The whole report lists at most 100.
                  items:
                    description: One object that is not as the policy says.
                    properties:
                      kind:
                        default: ""
                        description: The object's kind.
                        type: string
                      message:
                        default: ""
                        description: The cause, in a sentence.
                        type: string
                      name:
                        default: ""
                        description: The object's name.
                        type: string
                      namespace:
                        description: The object's namespace.
                        type: string
                      node:
                        description: The node that a pod is on.
                        type: string
                      owner:
                        description: What the object belongs to, as Kind/name.
                        type: string
                      pool:
                        description: That node's pool.
                        type: string
                      reason:
                        default: ""
                        description: Why it is still so, in one word.
                        type: string
                      remedy:
                        description: What would fix it.
                        type: string
                      type:
                        default: ""
                        description: What is wrong, such as Misplaced or Unpinned.
                        type: string
                    type: object
                  type: array
                generation:
                  default: 0
                  description: The generation that the agent checked.
                  format: int64
                  type: integer
                kind:
                  default: ""
                  description: The policy's kind.
                  type: string
                mode:
                  default: ""
                  description: The mode in force, which the agent's --max-mode may have lowered.
                  type: string
                moved:
                  description: The number of moves that this generation has completed.
                  format: uint32
                  minimum: 0.0
                  type: integer
                moving:
                  default: 0
                  description: The number of moves under way.
                  format: uint32
                  minimum: 0.0
                  type: integer
                name:
                  default: ""
                  description: The policy's name.
                  type: string
                namespace:
                  default: ""
                  description: The policy's namespace on the hub.
                  type: string
                pools:
                  description: "For a NodePlacement: the node pools that run its pods, the worst first. The whole report lists at most 100."
                  items:
                    description: The pods of one policy in one node pool.
                    properties:
                      misplaced:
                        default: 0
                        description: How many of those are Misplaced.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      name:
                        default: ""
                        description: >-
                          The pool that the nodes' provider names in a label, and the nodes' roles. It is
                          empty if they have neither.
                        type: string
                      nodes:
                        default: 0
                        description: The number of nodes in the pool.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      pods:
                        default: 0
                        description: The number of the policy's pods on them.
                        format: uint32
                        minimum: 0.0
                        type: integer
                    type: object
                  type: array
                sources:
                  description: "For a ClusterImport: how each source stands, the worst first. The whole report lists at most 500."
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
                uid:
                  default: ""
                  description: The policy's UID on the hub.
                  type: string
                waiting:
                  description: "The number of Misplaced pods that only wait: for other moves, a window, the end of a Pause, or the hub."
                  format: uint32
                  minimum: 0.0
                  type: integer
              type: object
            type: array
          reportedAt:
            description: >-
              When the hub last stored the agent's observations. While the stream is open,
              nothing has changed since.
            format: date-time
            nullable: true
            type: string
          secondAgent:
            description: Another agent with this cluster's key, which the hub has refused.
            nullable: true
            properties:
              address:
                default: ""
                description: The IP address that its connection came from, which may be a proxy's.
                type: string
              agentID:
                description: A random name for its process.
                type: string
              earlierAgentIDs:
                description: >-
                  Those of up to seven other processes that were refused before it, the latest
                  first.
                items:
                  type: string
                type: array
              kubeSystemUID:
                description: The UID of the namespace kube-system in its cluster, if it sent one.
                type: string
              refusedAt:
                description: When it was last refused.
                format: date-time
                nullable: true
                type: string
            type: object
          summary:
            default:
              compliant: 0
              findings: 0
              policies: 0
            description: Totals over all policies.
            properties:
              compliant:
                default: 0
                description: The number of policies that the cluster complies with.
                format: uint32
                minimum: 0.0
                type: integer
              findings:
                default: 0
                description: The number of findings, listed or not.
                format: uint32
                minimum: 0.0
                type: integer
              policies:
                default: 0
                description: The number of policies.
                format: uint32
                minimum: 0.0
                type: integer
            type: object
          warnings:
            description: What needs attention in the cluster, apart from its policies' findings.
            items:
              properties:
                message:
                  default: ""
                  description: The cause and the fix.
                  type: string
                namespace:
                  description: The namespace on the hub that it concerns, unless it concerns the whole cluster.
                  type: string
                reason:
                  default: ""
                  description: What is wrong, such as WithdrawnPolicy or WrongToken.
                  type: string
              type: object
            type: array
        type: object
    served: true
    storage: true
