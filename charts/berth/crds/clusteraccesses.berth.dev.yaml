apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusteraccesses.berth.dev
spec:
  group: berth.dev
  names:
    categories:
      - berth
    kind: ClusterAccess
    plural: clusteraccesses
    shortNames:
      - cacc
    singular: clusteraccess
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: .status.conditions[?(@.type=="Ready")].status
          name: Ready
          type: string
        - jsonPath: .status.conditions[?(@.type=="Ready")].reason
          name: Reason
          type: string
        - jsonPath: .status.kubeconfigExpiresAt
          name: Expires
          type: string
        - jsonPath: .metadata.creationTimestamp
          name: Age
          type: date
        - jsonPath: .status.conditions[?(@.type=="Healthy")].reason
          name: Health
          type: string
        - jsonPath: .status.conditions[?(@.type=="Healthy")].message
          name: Message
          priority: 1
          type: string
      name: v1alpha1
      schema:
        openAPIV3Schema:
          description: How far the Cluster of the same name has got towards a Teleport kubeconfig.
          properties:
            spec:
              description: "Empty: berth makes one ClusterAccess for each Cluster, and one made by anyone else grants nothing."
              type: object
            status:
              default:
                observedGeneration: -1
              description: What berth last observed.
              nullable: true
              properties:
                agent:
                  description: The cluster's Teleport agent.
                  nullable: true
                  properties:
                    joinMethod:
                      description: How the agent is told to join Teleport.
                      enum:
                        - token
                        - kubernetes
                        - null
                      nullable: true
                      type: string
                    rollout:
                      description: Set while a fleet-wide change has yet to reach the agent, or the agent has yet to come back.
                      enum:
                        - Waiting
                        - Updating
                        - Stuck
                        - null
                      nullable: true
                      type: string
                    version:
                      description: The version that the agent reports to Teleport. Of several replicas, it is the lowest.
                      nullable: true
                      type: string
                  type: object
                agentTokenSecretRef:
                  description: The Secret that holds the agent's token.
                  nullable: true
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                    - name
                    - namespace
                  type: object
                clusterUid:
                  description: The UID of the Cluster that the status describes.
                  nullable: true
                  type: string
                conditions:
                  description: "`Ready`; one condition for each part of the work; `Healthy`, while the kubeconfig works and is being renewed; `Revoked`, once that was asked for; and `Stalled`, while waiting will not help."
                  items:
                    properties:
                      lastTransitionTime:
                        format: date-time
                        type: string
                      message:
                        default: ""
                        description: What is being waited for, and what to do about it.
                        type: string
                      observedGeneration:
                        format: int64
                        nullable: true
                        type: integer
                      reason:
                        description: "`Ready` or `Healthy` when true; otherwise why not, as one CamelCase word."
                        type: string
                      status:
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        type: string
                      type:
                        type: string
                    required:
                      - lastTransitionTime
                      - reason
                      - status
                      - type
                    type: object
                  type: array
                  x-kubernetes-list-map-keys:
                    - type
                  x-kubernetes-list-type: map
                kubeconfigExpiresAt:
                  description: When the published kubeconfig expires.
                  format: date-time
                  nullable: true
                  type: string
                kubeconfigSecretRef:
                  description: The Secret that holds the key `kubeconfig.yaml` once it is usable.
                  nullable: true
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                    - name
                    - namespace
                  type: object
                nodeTokenSecretRef:
                  description: The Secret that holds the key `joinToken` for the cluster's machines.
                  nullable: true
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                    - name
                    - namespace
                  type: object
                observedGeneration:
                  description: The generation of this object that the status describes.
                  format: int64
                  nullable: true
                  type: integer
                observedRenew:
                  description: The last value of the Cluster's annotation `berth.dev/renew` that was carried out.
                  nullable: true
                  type: string
                observedRevoke:
                  description: The last value of the Cluster's annotation `berth.dev/revoke` whose locks exist in Teleport.
                  nullable: true
                  type: string
                stages:
                  description: When each stage was first reached.
                  items:
                    properties:
                      name:
                        enum:
                          - placeholder
                          - tokens
                          - agent_joined
                          - bot
                          - kubeconfig
                        type: string
                      reachedAt:
                        format: date-time
                        type: string
                    required:
                      - name
                      - reachedAt
                    type: object
                  type: array
                teleportName:
                  description: The cluster's name in Teleport.
                  nullable: true
                  type: string
                tokensExpireAt:
                  description: When the first of the published join tokens expires.
                  format: date-time
                  nullable: true
                  type: string
              type: object
          required:
            - spec
          title: ClusterAccess
          type: object
      served: true
      storage: true
      subresources:
        status: {}
