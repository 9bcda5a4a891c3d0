apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: kubeconfiggrants.berth.dev
spec:
  group: berth.dev
  names:
    categories:
      - berth
    kind: KubeconfigGrant
    plural: kubeconfiggrants
    shortNames:
      - kcg
    singular: kubeconfiggrant
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: .spec.clusterName
          name: Cluster
          type: string
        - jsonPath: .spec.level
          name: Level
          type: string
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
        - jsonPath: .status.secretName
          name: Secret
          priority: 1
          type: string
        - jsonPath: .status.conditions[?(@.type=="Healthy")].message
          name: Message
          priority: 1
          type: string
      name: v1alpha1
      schema:
        openAPIV3Schema:
          description: Asks for a kubeconfig of a Cluster in this namespace, kept fresh in a Secret beside it.
          properties:
            spec:
              description: Which kubeconfig is wanted, and where.
              properties:
                clusterName:
                  description: The Cluster, in this namespace. It need not exist yet.
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                  x-kubernetes-validations:
                    - message: clusterName cannot be changed; create another grant
                      rule: self == oldSelf
                level:
                  default: default
                  description: "The access level. The namespace needs the label `level.berth.dev/<level>: \"true\"`."
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                secret:
                  default:
                    format: embedded
                    key: kubeconfig.yaml
                  description: The Secret that holds the kubeconfig. The grant owns it.
                  properties:
                    format:
                      default: embedded
                      description: With `files`, the kubeconfig names the keys ca.crt, tls.crt and tls.key, which a running client reads again.
                      enum:
                        - embedded
                        - files
                      type: string
                    key:
                      default: kubeconfig.yaml
                      description: The key that holds the kubeconfig.
                      maxLength: 253
                      pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                      type: string
                    labels:
                      additionalProperties:
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                        type: string
                      description: Labels for the Secret. Those of berth, Teleport and Argo CD are refused.
                      maxProperties: 32
                      type: object
                      x-kubernetes-validations:
                        - message: labels under berth.dev/, teleport.dev/, teleport.internal/ and argocd.argoproj.io/ are not allowed
                          rule: self.all(key, !key.matches('^([^/]*[.])?(berth[.]dev|teleport[.](dev|internal)|argocd[.]argoproj[.]io)/'))
                    name:
                      description: The grant's own name by default.
                      maxLength: 253
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  type: object
                  x-kubernetes-validations:
                    - message: the Secret's name, key and format cannot be changed; create another grant
                      rule: has(self.name) == has(oldSelf.name) && (!has(self.name) || self.name == oldSelf.name) && self.key == oldSelf.key && self.format == oldSelf.format
                    - message: with the format files, the keys ca.crt, tls.crt and tls.key are taken
                      rule: self.format != 'files' || !(self.key in ['ca.crt', 'tls.crt', 'tls.key'])
                ttl:
                  description: "The lifetime of each kubeconfig, such as `1h`: from 10m to berth's --kubeconfig-ttl, which is the default."
                  maxLength: 32
                  nullable: true
                  type: string
                  x-kubernetes-validations:
                    - message: ttl must be 10m or more, in the units h, m and s, such as 24h or 1h30m
                      rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self) >= duration('10m')
              required:
                - clusterName
              type: object
            status:
              default:
                observedGeneration: -1
              description: What berth last observed.
              nullable: true
              properties:
                conditions:
                  description: "`Ready`; `Healthy`, while the kubeconfig is being renewed; `Revoked`, once that was asked for; and `Stalled`, while waiting will not help."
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
                observedGeneration:
                  description: The generation of this object that the status describes.
                  format: int64
                  nullable: true
                  type: integer
                observedRevoke:
                  description: The last value of the annotation `berth.dev/revoke` whose locks exist in Teleport.
                  nullable: true
                  type: string
                secretName:
                  description: The Secret, in this namespace.
                  nullable: true
                  type: string
              type: object
          required:
            - spec
          title: KubeconfigGrant
          type: object
      served: true
      storage: true
      subresources:
        status: {}
