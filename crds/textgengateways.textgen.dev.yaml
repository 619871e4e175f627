# Generated from crds/textgen_crds by `python -m textgen_crds.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: textgengateways.textgen.dev
spec:
  group: textgen.dev
  scope: Namespaced
  names:
    kind: TextGenGateway
    plural: textgengateways
    singular: textgengateway
    shortNames:
    - tgg
    categories:
    - all
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Ready
      type: string
      jsonPath: .status.ready
    - name: Models
      type: string
      jsonPath: .status.served
    - name: URL
      type: string
      jsonPath: .status.url
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        description: One endpoint for the TextGenServices of its namespace. It picks a service by the model that a request
          names.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                maxLength: 40
          spec:
            properties:
              selector:
                properties:
                  matchLabels:
                    description: Labels that a service must have.
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    description: Further conditions on its labels, which must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: How the label is held against the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for In and NotIn.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: values must be given with In and NotIn, and not with Exists and DoesNotExist
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 64
                    type: array
                type: object
                description: Which TextGenServices of the namespace it serves, by their labels. All of them if unset.
              replicas:
                description: 'How many pods relay. kubectl scale and autoscalers may set it. Default: 2.'
                maximum: 100
                minimum: 0
                type: integer
                default: 2
              service:
                properties:
                  type:
                    description: 'The Service''s type. Behind a NodePort or a LoadBalancer, only services that set auth are
                      served. Default: ClusterIP.'
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                  ipFamilyPolicy:
                    enum:
                    - SingleStack
                    - PreferDualStack
                    - RequireDualStack
                    type: string
                    description: If unset, a ClusterIP gets each IP family of the cluster. Other types get one, or keep those
                      that they have.
                  port:
                    description: 'The Service''s port. Default: 80.'
                    maximum: 65535
                    minimum: 1
                    type: integer
                  annotations:
                    description: The Service's annotations, such as a load balancer's settings.
                    type: object
                    additionalProperties:
                      type: string
                  corsOrigins:
                    description: Sites whose pages may call the API, such as https://app.example, or * for all. Applied without
                      a restart.
                    items:
                      maxLength: 300
                      pattern: ^(\*|[a-zA-Z][-+.a-zA-Z0-9]*://[-_.:a-zA-Z0-9\[\]]+/?)$
                      type: string
                    maxItems: 64
                    type: array
                type: object
                description: The Service, which is named as the resource.
              resources:
                properties:
                  requests:
                    description: What the scheduler reserves, by resource name.
                    type: object
                    additionalProperties:
                      pattern: ^([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                  limits:
                    description: What the container may use at most, by resource name.
                    type: object
                    additionalProperties:
                      pattern: ^([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                type: object
                description: CPU and memory of each pod. A change replaces the pods.
              pods:
                properties:
                  labels:
                    description: Labels, such as a cost centre.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a key must be a name of at most 63 letters, digits and -_., after an optional prefix such as
                        example.com/
                      rule: self.all(key, size(key) <= 253 && key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    - message: 'a key is reserved for the operator or Kubernetes: those of textgen.dev, app.kubernetes.io/name
                        and managed-by, those of Jobs and Deployments, and AppArmor''s and seccomp''s'
                      rule: self.all(key, !key.matches('^(([^/]*[.])?(textgen[.]dev|(batch|deployment|security[.](alpha|beta))[.]kubernetes[.]io)/.*|app[.]kubernetes[.]io/(name|managed-by)|pod-template-hash|job-name|controller-uid)$'))
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                  annotations:
                    description: Annotations, of at most 1024 characters each.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: a key must be a name of at most 63 letters, digits and -_., after an optional prefix such as
                        example.com/
                      rule: self.all(key, size(key) <= 253 && key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    - message: 'a key is reserved for the operator or Kubernetes: those of textgen.dev, app.kubernetes.io/name
                        and managed-by, those of Jobs and Deployments, and AppArmor''s and seccomp''s'
                      rule: self.all(key, !key.matches('^(([^/]*[.])?(textgen[.]dev|(batch|deployment|security[.](alpha|beta))[.]kubernetes[.]io)/.*|app[.]kubernetes[.]io/(name|managed-by)|pod-template-hash|job-name|controller-uid)$'))
                    additionalProperties:
                      maxLength: 1024
                      type: string
                  nodeSelector:
                    description: Labels that their nodes must have.
                    type: object
                    additionalProperties:
                      type: string
                  tolerations:
                    description: The taints that their nodes may have.
                    items:
                      properties:
                        key:
                          type: string
                          description: The taint's key. With Exists and no key, every taint is tolerated.
                        operator:
                          enum:
                          - Equal
                          - Exists
                          type: string
                          description: Whether the taint's value must be the same. Equal if unset.
                        value:
                          type: string
                          description: The taint's value.
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                          description: The taint's effect. Any if unset.
                        tolerationSeconds:
                          type: integer
                          description: How long a pod stays on a node with this NoExecute taint.
                      type: object
                    maxItems: 64
                    type: array
                  priorityClassName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                    description: Their PriorityClass.
                type: object
                description: Where the pods run, and what they must carry when they are admitted. A change replaces them.
              childMetadata:
                properties:
                  labels:
                    description: Labels, such as a cost centre.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: a key must be a name of at most 63 letters, digits and -_., after an optional prefix such as
                        example.com/
                      rule: self.all(key, size(key) <= 253 && key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    - message: 'a key is reserved for the operator or Kubernetes: those of textgen.dev, app.kubernetes.io/name
                        and managed-by, those of Jobs and Deployments, and AppArmor''s and seccomp''s'
                      rule: self.all(key, !key.matches('^(([^/]*[.])?(textgen[.]dev|(batch|deployment|security[.](alpha|beta))[.]kubernetes[.]io)/.*|app[.]kubernetes[.]io/(name|managed-by)|pod-template-hash|job-name|controller-uid)$'))
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                  annotations:
                    description: Annotations, of at most 1024 characters each.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: a key must be a name of at most 63 letters, digits and -_., after an optional prefix such as
                        example.com/
                      rule: self.all(key, size(key) <= 253 && key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                    - message: 'a key is reserved for the operator or Kubernetes: those of textgen.dev, app.kubernetes.io/name
                        and managed-by, those of Jobs and Deployments, and AppArmor''s and seccomp''s'
                      rule: self.all(key, !key.matches('^(([^/]*[.])?(textgen[.]dev|(batch|deployment|security[.](alpha|beta))[.]kubernetes[.]io)/.*|app[.]kubernetes[.]io/(name|managed-by)|pod-template-hash|job-name|controller-uid)$'))
                    additionalProperties:
                      maxLength: 1024
                      type: string
                type: object
                description: Put on every child and pod, with no restart. A key that pods or service.annotations sets wins.
            type: object
            description: Which services to serve, and how.
            default: {}
          status:
            properties:
              phase:
                enum:
                - Pending
                - Ready
                - Degraded
                - Failed
                - Stopped
                type: string
                description: The state in one word. When Degraded it serves, and something needs mending.
              message:
                type: string
                description: What it is doing or waiting for, or what is wrong and how to mend it.
              observedGeneration:
                type: integer
                description: The generation of the spec that this status is about.
              url:
                type: string
                description: The base URL for OpenAI clients inside the cluster.
              replicas:
                type: integer
                description: Pods that exist and are not stopping.
              readyReplicas:
                type: integer
                description: Pods that get traffic.
              ready:
                type: string
                description: Pods that get traffic out of those that are wanted, such as 1/3.
              selector:
                type: string
                description: The label selector of the serving pods, for autoscalers.
              served:
                type: string
                description: Models that are served out of those that the selected services claim, such as 3/4.
              models:
                description: Each name that a selected service claims.
                items:
                  properties:
                    name:
                      description: 'What a caller sends as the model: a served name or an adapter''s.'
                      type: string
                    service:
                      description: The TextGenService that claims the name.
                      type: string
                    state:
                      enum:
                      - Served
                      - Unavailable
                      - Conflict
                      - Withheld
                      type: string
                      description: 'Served also while its service sleeps. Unavailable: its service answers no one. Conflict:
                        another service has the name. Withheld: the gateway is exposed, and the service sets no auth.'
                    message:
                      type: string
                      description: Why it is not served, or not listed.
                  required:
                  - name
                  - service
                  - state
                  type: object
                type: array
              conditions:
                description: The state in detail.
                items:
                  properties:
                    type:
                      description: Available (some pod relays), Ready (every pod has the current table), Progressing or ModelsAccepted
                        (no name is in conflict or withheld). Reconciling and Stalled are listed only while they hold.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, in one word for programs.
                      type: string
                    message:
                      description: The cause and the remedy, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      type: integer
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
            description: What the operator reports.
            default:
              observedGeneration: -1
        required:
        - spec
        type: object
