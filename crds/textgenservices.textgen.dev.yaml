# Generated from crds/textgen_crds by `python -m textgen_crds.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: textgenservices.textgen.dev
spec:
  group: textgen.dev
  scope: Namespaced
  names:
    kind: TextGenService
    plural: textgenservices
    singular: textgenservice
    shortNames:
    - tgs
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
    - name: Model
      type: string
      jsonPath: .spec.model.uri
    - name: Accelerator
      type: string
      jsonPath: .spec.accelerator.type
      priority: 1
    - name: Image
      type: string
      jsonPath: .status.resolved.engineImage
      priority: 1
    - name: URL
      type: string
      jsonPath: .status.url
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        description: A text-generation model served behind an OpenAI-compatible API. Two annotations act when their value
          changes, and not when they are removed. textgen.dev/restart replaces the pods, with the operator's current image
          and defaults, and tries a failed revision again. textgen.dev/reload has every pod read its API keys again at once.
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
              model:
                properties:
                  uri:
                    description: hf://org/name or modelscope://org/name, with /subfolder if need be; s3://bucket/prefix; oci://registry/repository:tag;
                      pvc://claim/path; for the CLI also file:///path.
                    maxLength: 1024
                    type: string
                  revision:
                    maxLength: 128
                    pattern: ^[^\s]+$
                    type: string
                    description: A branch, tag, commit or digest; the main branch if unset. It is resolved once, so every
                      pod serves the same.
                  servedName:
                    maxLength: 128
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_./:]*$
                    type: string
                    description: The model's name in the API; the resource's name if unset.
                  endpoint:
                    maxLength: 1024
                    pattern: ^https?://[^\s/@]+(/[^\s]*)?$
                    type: string
                    description: The URL of a mirror, S3 server or registry, without credentials. For hf:// the chart's hub.endpoint
                      if unset.
                  credentialsSecretRef:
                    properties:
                      name:
                        description: The name of a Secret in the service's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret of variables for the download, such as HF_TOKEN; for oci:// a pull secret. The engine
                      never sees it.
                  caBundleRef:
                    properties:
                      name:
                        description: The name of a ConfigMap in the service's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      key:
                        description: 'The key that holds the PEM certificates; ca.crt if unset. Default: ca.crt.'
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                    required:
                    - name
                    type: object
                    description: Certificate authorities that the download trusts beside the usual ones, for a private mirror
                      or a proxy.
                  env:
                    description: Variables of the download, such as HTTPS_PROXY.
                    items:
                      properties:
                        name:
                          description: The variable's name.
                          maxLength: 253
                          pattern: ^[-._a-zA-Z][-._a-zA-Z0-9]*$
                          type: string
                        value:
                          type: string
                          description: Its value. As in any pod, $(NAME) stands for an earlier variable.
                        valueFrom:
                          properties:
                            secretKeyRef:
                              properties:
                                name:
                                  description: The object's name, in the service's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                                key:
                                  description: The key whose value is used.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                optional:
                                  type: boolean
                                  description: Whether the object or the key may be missing.
                              required:
                              - name
                              - key
                              type: object
                              description: A key of a Secret.
                            configMapKeyRef:
                              properties:
                                name:
                                  description: The object's name, in the service's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                                key:
                                  description: The key whose value is used.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                optional:
                                  type: boolean
                                  description: Whether the object or the key may be missing.
                              required:
                              - name
                              - key
                              type: object
                              description: A key of a ConfigMap.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of secretKeyRef and configMapKeyRef
                            rule: has(self.secretKeyRef) != has(self.configMapKeyRef)
                          description: Where its value comes from.
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set value or valueFrom, not both
                        rule: '!has(self.value) || !has(self.valueFrom)'
                    maxItems: 128
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  chatTemplate:
                    maxLength: 65536
                    minLength: 1
                    type: string
                    description: A Jinja chat template to use in place of the model's own.
                  trustRemoteCode:
                    description: 'Download and run the Python code that comes with the model. Default: false.'
                    type: boolean
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - message: uri must look like hf://org/name, modelscope://org/name, s3://bucket/prefix, oci://registry/repository:tag,
                    pvc://claim/path; file:// works only with the textgen command
                  rule: self.uri.matches(r'^hf://[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)*)?$')
                    || self.uri.matches(r'^modelscope://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)*$')
                    || self.uri.matches(r'^s3://[A-Za-z0-9][-A-Za-z0-9_.]+(/[.]?[^./][^/]*)*/?$') || self.uri.matches(r'^oci://([A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\])(:[0-9]+)?(/[a-z0-9][-a-z0-9_.]*)+(:[A-Za-z0-9_][-A-Za-z0-9_.]*)?(@sha256:[0-9a-f]{64})?$')
                    || self.uri.matches(r'^pvc://[a-z0-9]([-.a-z0-9]*[a-z0-9])?(/[.]?[^./][^/]*)*/?$')
                - message: revision and endpoint do not apply to a pvc:// model
                  rule: '!self.uri.startsWith(''pvc://'') || !has(self.revision) && !has(self.endpoint)'
                description: Which model, and how to reach it.
              accelerator:
                properties:
                  type:
                    description: The kind of device.
                    enum:
                    - nvidia
                    - amd
                    - ascend
                    - cpu
                    type: string
                  count:
                    description: 'Devices on each of a replica''s nodes. Default: 1.'
                    maximum: 16
                    minimum: 1
                    type: integer
                  nodes:
                    description: 'Nodes for each replica, with one pod on each. Above 1 it needs vllm or sglang. Default:
                      1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  arch:
                    enum:
                    - gfx942
                    - gfx950
                    - 910b
                    - a3
                    - 310p
                    type: string
                    description: Picks the image's variant; gfx942 for amd and 910b for ascend if unset.
                  memory:
                    maxLength: 16
                    pattern: ^[1-9][0-9]*(\.[0-9]+)?[MGT]i?$
                    type: string
                    description: One device's memory, such as 24Gi. Weights that exceed it are refused; if unset, node labels
                      give a warning.
                  resourceName:
                    maxLength: 253
                    pattern: ^[a-z0-9][-.a-z0-9]*/[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                    description: The resource that the device plugin offers, such as nvidia.com/mig-3g.40gb; the vendor's
                      usual one if unset.
                required:
                - type
                type: object
                x-kubernetes-validations:
                - message: arch must be gfx942 or gfx950 for amd, 910b, a3 or 310p for ascend, and unset otherwise
                  rule: '!has(self.arch) || self.type == ''amd'' && self.arch in [''gfx942'', ''gfx950''] || self.type ==
                    ''ascend'' && self.arch in [''910b'', ''a3'', ''310p'']'
                - message: 'count, memory and resourceName do not apply to type cpu: use engine.resources'
                  rule: self.type != 'cpu' || !has(self.resourceName) && !has(self.memory) && (!has(self.count) || self.count
                    == 1)
                - message: count must be at most 8 for ascend 910b, and 1 or even for a3
                  rule: 'self.type != ''ascend'' || !has(self.count) || (!has(self.arch) || self.arch == ''910b'' ? self.count
                    <= 8 : self.arch != ''a3'' || self.count == 1 || self.count % 2 == 0)'
                description: The devices of each replica.
              task:
                enum:
                - generate
                - embed
                - rerank
                type: string
                description: 'What the service does: generate text, embed it, or rerank passages. What the model was made
                  for if unset.'
              engine:
                properties:
                  name:
                    description: 'The inference engine. transformers and mindformers run on textgen''s own worker, on one
                      device. Default: vllm.'
                    enum:
                    - vllm
                    - sglang
                    - transformers
                    - mindformers
                    type: string
                  image:
                    maxLength: 512
                    pattern: ^([A-Za-z0-9]|\[[0-9A-Fa-f:]+\])[-A-Za-z0-9_.:/@]*$
                    type: string
                    description: The engine's image; the chart's, or else the vendor's for this accelerator, if unset.
                  version:
                    maxLength: 32
                    pattern: ^v?[0-9]+\.[0-9]+(\.[0-9]+)?$
                    type: string
                    description: The engine's version, which decides the parsers that it is given; read from the image's tag
                      if unset.
                  dtype:
                    enum:
                    - auto
                    - float16
                    - bfloat16
                    - float32
                    type: string
                    description: The type of weights and activations; the checkpoint's if unset.
                  quantization:
                    maxLength: 63
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                    description: A quantization method in the engine's spelling, such as awq or fp8; the checkpoint's if unset.
                  maxModelLen:
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    description: The most tokens in prompt and reply together; the longest that the model and its cache allow
                      if unset.
                  memoryFraction:
                    exclusiveMinimum: true
                    maximum: 1
                    type: number
                    description: 'The share of each device''s memory: for everything in vLLM, for weights and KV cache only
                      in SGLang.'
                    minimum: 0
                  enforceEager:
                    description: 'Capture no graphs: a faster start and less memory, for slower decoding. Default: false.'
                    type: boolean
                  cpuOffload:
                    pattern: ^([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    description: How much of each device's weights stays in host memory. SGLang rounds it up to whole GiB.
                  parallelism:
                    properties:
                      tensor:
                        maximum: 128
                        minimum: 1
                        type: integer
                        description: Devices that share each layer; all that pipeline and data leave if unset.
                      pipeline:
                        maximum: 64
                        minimum: 1
                        type: integer
                        description: Stages into which the layers are cut; if unset, accelerator.nodes, or 1 where tensor
                          or data spans the nodes.
                      data:
                        description: 'Parts of a replica that each take their own requests. In a mixture of experts they share
                          the experts. Default: 1.'
                        maximum: 1024
                        minimum: 1
                        type: integer
                      expert:
                        description: 'Give each device some of the experts whole, instead of a slice of every one. Default:
                          false.'
                        type: boolean
                    type: object
                    description: How the model is spread over a replica's devices. tensor, pipeline and data must multiply
                      to their number.
                  toolParser:
                    maxLength: 63
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                    description: The engine's parser of tool calls, or none; chosen by the model's chat template if unset.
                  reasoningParser:
                    maxLength: 63
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                    description: The engine's parser of reasoning, or none; chosen by the model's chat template if unset.
                  hangSeconds:
                    maximum: 86400
                    minimum: 10
                    type: integer
                    description: How long a busy engine may show no progress before it is restarted; 90 if unset, and 300
                      on cpu.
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
                    description: CPU and memory of the engine. What is not named here is requested by the model's size, with
                      no limit.
                  env:
                    description: Variables of the engine. They win over the chart's and the built-in ones.
                    items:
                      properties:
                        name:
                          description: The variable's name.
                          maxLength: 253
                          pattern: ^[-._a-zA-Z][-._a-zA-Z0-9]*$
                          type: string
                        value:
                          type: string
                          description: Its value. As in any pod, $(NAME) stands for an earlier variable.
                        valueFrom:
                          properties:
                            secretKeyRef:
                              properties:
                                name:
                                  description: The object's name, in the service's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                                key:
                                  description: The key whose value is used.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                optional:
                                  type: boolean
                                  description: Whether the object or the key may be missing.
                              required:
                              - name
                              - key
                              type: object
                              description: A key of a Secret.
                            configMapKeyRef:
                              properties:
                                name:
                                  description: The object's name, in the service's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                                key:
                                  description: The key whose value is used.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                optional:
                                  type: boolean
                                  description: Whether the object or the key may be missing.
                              required:
                              - name
                              - key
                              type: object
                              description: A key of a ConfigMap.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of secretKeyRef and configMapKeyRef
                            rule: has(self.secretKeyRef) != has(self.configMapKeyRef)
                          description: Where its value comes from.
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set value or valueFrom, not both
                        rule: '!has(self.value) || !has(self.valueFrom)'
                    maxItems: 128
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  extraArgs:
                    description: Further arguments of the engine, put last. They may not set its host, port, model or grammar
                      back end.
                    items:
                      maxLength: 4096
                      type: string
                    maxItems: 64
                    type: array
                type: object
                x-kubernetes-validations:
                - message: extraArgs may not set the host, the port, the model or the grammar back end
                  rule: '!has(self.extraArgs) || self.extraArgs.all(arg, !arg.matches(''^--(host|port|model|model.path|grammar.backend|structured.outputs.config)([=.
                    ]|$)''))'
                - message: quantization, cpuOffload and version need name vllm or sglang
                  rule: '!has(self.name) || !(self.name in [''transformers'', ''mindformers'']) || !has(self.quantization)
                    && !has(self.cpuOffload) && !has(self.version)'
                - message: parallelism.expert needs name vllm or sglang
                  rule: '!has(self.name) || !(self.name in [''transformers'', ''mindformers'']) || !has(self.parallelism)
                    || !has(self.parallelism.expert) || !self.parallelism.expert'
                - message: with transformers and mindformers, toolParser is hermes or none, and reasoningParser is qwen3,
                    deepseek_r1 or none
                  rule: '!has(self.name) || !(self.name in [''transformers'', ''mindformers'']) || (!has(self.toolParser)
                    || self.toolParser in [''hermes'', ''none'']) && (!has(self.reasoningParser) || self.reasoningParser in
                    [''qwen3'', ''deepseek_r1'', ''none''])'
                description: The inference engine and its settings. A change replaces the pods.
              runtime:
                properties:
                  image:
                    maxLength: 512
                    pattern: ^([A-Za-z0-9]|\[[0-9A-Fa-f:]+\])[-A-Za-z0-9_.:/@]*$
                    type: string
                    description: The image of the runtime container and of the download; the operator's own if unset.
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
                    description: CPU and memory of the runtime container, and of each router.
                type: object
                description: The container in front of the engine. A change replaces the pods.
              replicas:
                description: 'How many replicas serve; with autoscaling, the fewest while awake. 0 is off. The operator never
                  sets it. Default: 1.'
                maximum: 1000
                minimum: 0
                type: integer
                default: 1
              autoscaling:
                properties:
                  maxReplicas:
                    maximum: 1000
                    minimum: 1
                    type: integer
                    description: The most replicas under load. If it is unset or not above replicas, load adds none.
                  targetConcurrency:
                    maximum: 65536
                    minimum: 1
                    type: integer
                    description: Working and waiting requests for each replica. If unset, 32 or limits.maxConcurrency, whichever
                      is less.
                  scaleDownSeconds:
                    description: 'How long the load must have stayed low, and the newest replica been ready, before a replica
                      goes. Default: 300.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                  zeroAfterSeconds:
                    maximum: 2678400
                    minimum: 1
                    type: integer
                    description: After so long without a request the service sleeps, with no pod, until one wakes it. It never
                      sleeps if unset.
                type: object
                x-kubernetes-validations:
                - message: set maxReplicas to scale with the load, zeroAfterSeconds to sleep without it, or both
                  rule: has(self.maxReplicas) || has(self.zeroAfterSeconds)
                description: Adds replicas under load, and may let the service sleep without any. Applied without a restart.
              routing:
                properties:
                  policy:
                    description: 'prefix keeps requests that begin alike on one replica, for its cache. leastLoad picks the
                      least busy one. Default: prefix.'
                    enum:
                    - prefix
                    - leastLoad
                    type: string
                  replicas:
                    description: 'How many routers run. Default: 2.'
                    maximum: 100
                    minimum: 1
                    type: integer
                type: object
                description: Puts routers between the Service and the replicas. Sleeping and canaries bring routers too.
              storage:
                properties:
                  type:
                    description: 'Ephemeral: each pod downloads for itself. Volume: a PersistentVolumeClaim. NodeCache: a
                      folder on each node. Default: Ephemeral.'
                    enum:
                    - Ephemeral
                    - Volume
                    - NodeCache
                    type: string
                  size:
                    pattern: ^([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                    description: Room for the model; its size with headroom if unset. For a Volume, another size means a new
                      claim.
                  storageClassName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                    description: The class of the claim; the cluster's default if unset.
                  accessMode:
                    enum:
                    - ReadWriteOnce
                    - ReadWriteMany
                    type: string
                    description: ReadWriteOnce, as if unset, keeps replicas on one node. ReadWriteMany downloads before any
                      device is taken.
                  claimName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                    description: An existing claim, which many services may share, in place of one that the operator makes.
                  retain:
                    description: 'Keep the claim when the service is deleted or moves to another model. Default: false.'
                    type: boolean
                  keepUnusedDays:
                    maximum: 3650
                    minimum: 1
                    type: integer
                    description: Remove any model from the node caches or from claimName that no pod has used for so many
                      days; never if unset.
                  compileCache:
                    type: boolean
                    description: 'Keep what vLLM or SGLang compiles, so that later pods start sooner. If unset: on, but off
                      with claimName.'
                type: object
                x-kubernetes-validations:
                - message: storageClassName, accessMode, claimName and retain apply only to type Volume
                  rule: has(self.type) && self.type == 'Volume' || !has(self.storageClassName) && !has(self.accessMode) &&
                    !has(self.claimName) && !(has(self.retain) && self.retain)
                - message: size, storageClassName, accessMode and retain do not apply to the existing claim in claimName
                  rule: '!has(self.claimName) || !has(self.size) && !has(self.storageClassName) && !has(self.accessMode) &&
                    !(has(self.retain) && self.retain)'
                - message: size does not apply to type NodeCache
                  rule: '!has(self.type) || self.type != ''NodeCache'' || !has(self.size)'
                - message: 'keepUnusedDays applies only to type NodeCache and to a claimName: other stores hold one model'
                  rule: '!has(self.keepUnusedDays) || has(self.claimName) || has(self.type) && self.type == ''NodeCache'''
                - message: 'compileCache needs type Volume or NodeCache: an Ephemeral store goes with its pod'
                  rule: '!has(self.compileCache) || !self.compileCache || has(self.type) && self.type != ''Ephemeral'''
                description: Where the pods keep the weights. A change replaces the pods, except one of retain or keepUnusedDays.
              adapters:
                items:
                  description: A LoRA adapter as peft saves it. It is fetched with the model's credentials, variables and
                    authorities.
                  properties:
                    name:
                      description: Callers ask for it as the model <name>, or <name>@<preset>.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-_.a-z0-9]*[a-z0-9])?$
                      type: string
                    uri:
                      description: The folder with adapter_config.json, in any form that model.uri takes.
                      maxLength: 512
                      type: string
                    revision:
                      maxLength: 128
                      pattern: ^[^\s]+$
                      type: string
                      description: A branch, tag, commit or digest; the main branch if unset. It is resolved once, so every
                        pod serves the same.
                    endpoint:
                      maxLength: 1024
                      pattern: ^https?://[^\s/@]+(/[^\s]*)?$
                      type: string
                      description: As model.endpoint, which applies if this is unset and both come from the same hub, S3 or
                        the same registry.
                    allowOtherBase:
                      description: 'Serve it though its adapter_config.json names another base model. Its shapes must fit
                        all the same. Default: false.'
                      type: boolean
                  required:
                  - name
                  - uri
                  type: object
                  x-kubernetes-validations:
                  - message: uri must look like hf://org/name, modelscope://org/name, s3://bucket/prefix, oci://registry/repository:tag,
                      pvc://claim/path; file:// works only with the textgen command
                    rule: self.uri.matches(r'^hf://[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)*)?$')
                      || self.uri.matches(r'^modelscope://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*(/[A-Za-z0-9_][-A-Za-z0-9_.]*)*$')
                      || self.uri.matches(r'^s3://[A-Za-z0-9][-A-Za-z0-9_.]+(/[.]?[^./][^/]*)*/?$') || self.uri.matches(r'^oci://([A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\])(:[0-9]+)?(/[a-z0-9][-a-z0-9_.]*)+(:[A-Za-z0-9_][-A-Za-z0-9_.]*)?(@sha256:[0-9a-f]{64})?$')
                      || self.uri.matches(r'^pvc://[a-z0-9]([-.a-z0-9]*[a-z0-9])?(/[.]?[^./][^/]*)*/?$')
                  - message: revision and endpoint do not apply to a pvc:// model
                    rule: '!self.uri.startsWith(''pvc://'') || !has(self.revision) && !has(self.endpoint)'
                maxItems: 64
                type: array
                description: LoRA adapters of the model. Setting the field replaces the pods; later changes usually restart
                  nothing.
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              generation:
                description: A request wins over its preset, a preset over the defaults. Applied without a restart.
                properties:
                  defaults:
                    description: Values for every request that does not set them.
                    properties:
                      systemPrompt:
                        minLength: 1
                        type: string
                        description: The system message of a conversation that has none.
                      constraint:
                        description: What every finished reply must satisfy. Set exactly one field.
                        properties:
                          choice:
                            items:
                              type: string
                            minItems: 1
                            type: array
                            description: The reply is one of these strings.
                          regex:
                            minLength: 1
                            type: string
                            description: The whole reply matches this regular expression.
                          jsonSchema:
                            minLength: 1
                            type: string
                            description: The reply is JSON that satisfies this JSON Schema. A string, because the API server
                              sorts keys.
                          grammar:
                            minLength: 1
                            type: string
                            description: The reply belongs to this Lark or GBNF grammar.
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of choice, regex, jsonSchema and grammar
                          rule: '[has(self.choice), has(self.regex), has(self.jsonSchema), has(self.grammar)].exists_one(given,
                            given)'
                      describeConstraint:
                        type: boolean
                        description: 'Whether the model is told the choices or the schema, if the conversation lacks them.
                          Default: true.'
                      allowLeadingSpace:
                        type: boolean
                        description: 'Whether the model may write a space before a constrained answer, which is then dropped.
                          Default: true.'
                      choiceScores:
                        type: boolean
                        description: Under a list of choices, score each whole choice and answer with the likeliest.
                      onLimit:
                        enum:
                        - cut
                        - finish
                        type: string
                        description: 'finish brings a JSON answer that would pass the token limit to a valid end within it.
                          Default: cut.'
                      temperature:
                        maximum: 2
                        minimum: 0
                        type: number
                        description: Randomness of sampling; 0 is greedy.
                      topP:
                        exclusiveMinimum: true
                        maximum: 1
                        type: number
                        description: Sample among the likeliest tokens that together have this probability.
                        minimum: 0
                      topK:
                        minimum: -1
                        type: integer
                        description: Sample among this many likeliest tokens; 0 or -1 means all.
                      minP:
                        maximum: 1
                        minimum: 0
                        type: number
                        description: Leave out tokens less likely than this fraction of the likeliest.
                      doSample:
                        type: boolean
                        description: false is greedy, whatever the temperature.
                      seed:
                        type: integer
                        description: Seed for sampling.
                      presencePenalty:
                        maximum: 2
                        minimum: -2
                        type: number
                        description: Above 0, discourages tokens that the reply already holds.
                      frequencyPenalty:
                        maximum: 2
                        minimum: -2
                        type: number
                        description: Above 0, discourages tokens by how often the reply holds them.
                      repetitionPenalty:
                        exclusiveMinimum: true
                        maximum: 2
                        type: number
                        description: Above 1, discourages tokens that the conversation already holds.
                        minimum: 0
                      noRepeatNgramSize:
                        maximum: 64
                        minimum: 0
                        type: integer
                        description: No run of this many tokens occurs twice, the prompt included; 0 is off. Only transformers
                          and mindformers.
                      maxTokens:
                        minimum: 1
                        type: integer
                        description: The most tokens in a reply.
                      maxCompletionTokens:
                        minimum: 1
                        type: integer
                        description: Another name for maxTokens.
                      maxNewTokens:
                        minimum: 1
                        type: integer
                        description: Another name for maxTokens.
                      maxLength:
                        minimum: 1
                        type: integer
                        description: The most tokens in prompt and reply together.
                      stop:
                        items:
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                        description: Strings that end the reply.
                      enableThinking:
                        type: boolean
                        description: Whether a reasoning model thinks before it answers.
                      truncation:
                        enum:
                        - auto
                        - disabled
                        type: string
                        description: auto drops the oldest turns of a conversation that does not fit the context.
                      stopOnLoop:
                        type: boolean
                        description: End a reply that keeps repeating itself.
                    type: object
                    x-kubernetes-validations:
                    - message: 'maxTokens, maxCompletionTokens and maxNewTokens name one limit: set only one of them'
                      rule: '[has(self.maxTokens), has(self.maxCompletionTokens), has(self.maxNewTokens)].filter(given, given).size()
                        < 2'
                  presets:
                    description: Named settings for different uses of the model.
                    items:
                      description: Generation fields under a name, for one use of the model.
                      properties:
                        systemPrompt:
                          minLength: 1
                          type: string
                          description: The system message of a conversation that has none.
                        constraint:
                          description: What every finished reply must satisfy. Set exactly one field.
                          properties:
                            choice:
                              items:
                                type: string
                              minItems: 1
                              type: array
                              description: The reply is one of these strings.
                            regex:
                              minLength: 1
                              type: string
                              description: The whole reply matches this regular expression.
                            jsonSchema:
                              minLength: 1
                              type: string
                              description: The reply is JSON that satisfies this JSON Schema. A string, because the API server
                                sorts keys.
                            grammar:
                              minLength: 1
                              type: string
                              description: The reply belongs to this Lark or GBNF grammar.
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of choice, regex, jsonSchema and grammar
                            rule: '[has(self.choice), has(self.regex), has(self.jsonSchema), has(self.grammar)].exists_one(given,
                              given)'
                        describeConstraint:
                          type: boolean
                          description: 'Whether the model is told the choices or the schema, if the conversation lacks them.
                            Default: true.'
                        allowLeadingSpace:
                          type: boolean
                          description: 'Whether the model may write a space before a constrained answer, which is then dropped.
                            Default: true.'
                        choiceScores:
                          type: boolean
                          description: Under a list of choices, score each whole choice and answer with the likeliest.
                        onLimit:
                          enum:
                          - cut
                          - finish
                          type: string
                          description: 'finish brings a JSON answer that would pass the token limit to a valid end within
                            it. Default: cut.'
                        temperature:
                          maximum: 2
                          minimum: 0
                          type: number
                          description: Randomness of sampling; 0 is greedy.
                        topP:
                          exclusiveMinimum: true
                          maximum: 1
                          type: number
                          description: Sample among the likeliest tokens that together have this probability.
                          minimum: 0
                        topK:
                          minimum: -1
                          type: integer
                          description: Sample among this many likeliest tokens; 0 or -1 means all.
                        minP:
                          maximum: 1
                          minimum: 0
                          type: number
                          description: Leave out tokens less likely than this fraction of the likeliest.
                        doSample:
                          type: boolean
                          description: false is greedy, whatever the temperature.
                        seed:
                          type: integer
                          description: Seed for sampling.
                        presencePenalty:
                          maximum: 2
                          minimum: -2
                          type: number
                          description: Above 0, discourages tokens that the reply already holds.
                        frequencyPenalty:
                          maximum: 2
                          minimum: -2
                          type: number
                          description: Above 0, discourages tokens by how often the reply holds them.
                        repetitionPenalty:
                          exclusiveMinimum: true
                          maximum: 2
                          type: number
                          description: Above 1, discourages tokens that the conversation already holds.
                          minimum: 0
                        noRepeatNgramSize:
                          maximum: 64
                          minimum: 0
                          type: integer
                          description: No run of this many tokens occurs twice, the prompt included; 0 is off. Only transformers
                            and mindformers.
                        maxTokens:
                          minimum: 1
                          type: integer
                          description: The most tokens in a reply.
                        maxCompletionTokens:
                          minimum: 1
                          type: integer
                          description: Another name for maxTokens.
                        maxNewTokens:
                          minimum: 1
                          type: integer
                          description: Another name for maxTokens.
                        maxLength:
                          minimum: 1
                          type: integer
                          description: The most tokens in prompt and reply together.
                        stop:
                          items:
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                          description: Strings that end the reply.
                        enableThinking:
                          type: boolean
                          description: Whether a reasoning model thinks before it answers.
                        truncation:
                          enum:
                          - auto
                          - disabled
                          type: string
                          description: auto drops the oldest turns of a conversation that does not fit the context.
                        stopOnLoop:
                          type: boolean
                          description: End a reply that keeps repeating itself.
                        name:
                          description: Chosen by the body field preset, the header X-TextGen-Preset, or the model name <model>@<preset>.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-_.a-z0-9]*[a-z0-9])?$
                          type: string
                        adapter:
                          maxLength: 63
                          pattern: ^[a-z0-9]([-_.a-z0-9]*[a-z0-9])?$
                          type: string
                          description: One of spec.adapters, which then answers in place of the model.
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: 'maxTokens, maxCompletionTokens and maxNewTokens name one limit: set only one of them'
                        rule: '[has(self.maxTokens), has(self.maxCompletionTokens), has(self.maxNewTokens)].filter(given,
                          given).size() < 2'
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              guided:
                description: What happens when a reply fails the check against its constraint. Applied without a restart.
                properties:
                  maxAttempts:
                    description: 'Attempts at each choice, the first included. Default: 3.'
                    maximum: 10
                    minimum: 1
                    type: integer
                  retryTemperature:
                    description: 'The lowest temperature of a retry, so that it can differ from a greedy first attempt. Default:
                      0.3.'
                    maximum: 2
                    minimum: 0
                    type: number
                type: object
              limits:
                description: Limits of each replica. Applied without a restart.
                properties:
                  maxConcurrency:
                    description: 'Requests that the engine works on at once. Default: 256.'
                    maximum: 65536
                    minimum: 1
                    type: integer
                  maxQueue:
                    description: 'Requests that wait for their turn. Further ones get a 429. Default: 512.'
                    maximum: 65536
                    minimum: 0
                    type: integer
                  queueTimeoutSeconds:
                    description: 'How long a request waits for its turn before it gets a 429. Default: 30.'
                    maximum: 86400
                    minimum: 1
                    type: integer
                  requestTimeoutSeconds:
                    description: 'The deadline of a request, waiting and all attempts included. Default: 570.'
                    maximum: 86400
                    minimum: 1
                    type: integer
                  maxBodyBytes:
                    description: 'The largest request body. Default: 16777216.'
                    maximum: 1073741824
                    minimum: 1024
                    type: integer
                  perKey:
                    description: Limits of each API key, on each replica. Without keys, all callers count as one.
                    properties:
                      maxConcurrency:
                        maximum: 65536
                        minimum: 1
                        type: integer
                        description: Requests of one key that the engine works on at once. Further ones wait in the queue.
                      tokensPerMinute:
                        maximum: 1099511627776
                        minimum: 1
                        type: integer
                        description: Prompt and completion tokens of one key, in all attempts. Past them, its requests get
                          a 429.
                    type: object
                type: object
              warmup:
                description: What a pod generates before it turns ready. A change replaces the pods.
                properties:
                  builtin:
                    description: 'Run plain, streamed and batched requests, each kind of constraint and each preset. If false,
                      one request. Default: true.'
                    type: boolean
                  probes:
                    description: Your own checks of the model.
                    items:
                      description: A prompt that the model must answer, greedily, before it gets traffic.
                      properties:
                        name:
                          description: Names the probe in status.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-_.a-z0-9]*[a-z0-9])?$
                          type: string
                        prompt:
                          description: Sent as one user message.
                          minLength: 1
                          type: string
                        preset:
                          maxLength: 63
                          pattern: ^[a-z0-9]([-_.a-z0-9]*[a-z0-9])?$
                          type: string
                          description: The preset to send it with.
                        expectRegex:
                          minLength: 1
                          type: string
                          description: A Python regular expression that must be found somewhere in the reply.
                      required:
                      - name
                      - prompt
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  timeoutSeconds:
                    description: 'How long warmup may take once the engine answers. Default: 600.'
                    maximum: 86400
                    minimum: 1
                    type: integer
                type: object
              auth:
                properties:
                  apiKeysSecretRef:
                    properties:
                      name:
                        description: The name of a Secret in the service's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret of which each value is a valid bearer key. If it is missing or empty, no one gets
                      in.
                  open:
                    description: 'No keys, on purpose. Without keys, a NodePort or a LoadBalancer needs this. Default: false.'
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: 'set either apiKeysSecretRef or open: true'
                  rule: has(self.apiKeysSecretRef) != (has(self.open) && self.open)
                description: API keys. If unset, everyone who can reach the Service gets in.
              rollout:
                properties:
                  maxSurge:
                    description: 'Pods, or a percentage, that may run above replicas during a change. Default: 1.'
                    minimum: 0
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    minimum: 0
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                    description: Pods, or a percentage, that may be missing during a change. If unset, none until surgeWaitSeconds
                      pass.
                  surgeWaitSeconds:
                    description: 'How long a new pod waits for a device before an old pod is stopped for it. Unused if maxUnavailable
                      is set. Default: 120.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                  drainSeconds:
                    description: 'How long a stopping pod may take to finish its requests. A change replaces the pods. Default:
                      570.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                  canary:
                    properties:
                      weight:
                        description: 'The percentage of conversations that the canary gets. A change restarts nothing. Default:
                          10.'
                        maximum: 100
                        minimum: 0
                        type: integer
                      replicas:
                        description: 'How many replicas the canary has, beside the serving ones. No serving pod is stopped
                          for it. Default: 1.'
                        maximum: 1000
                        minimum: 1
                        type: integer
                    type: object
                    description: While set, a change runs beside the serving pods, behind a router. Remove it to promote the
                      change.
                type: object
                x-kubernetes-validations:
                - message: with maxSurge 0, maxUnavailable must be above 0, or no rollout could begin
                  rule: '!has(self.maxSurge) || !(string(self.maxSurge) in [''0'', ''0%'']) || has(self.maxUnavailable) &&
                    !(string(self.maxUnavailable) in [''0'', ''0%''])'
                description: How pods are replaced.
              service:
                properties:
                  type:
                    description: 'The Service''s type. NodePort and LoadBalancer need auth. Default: ClusterIP.'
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
                description: Put on every child and pod, with no restart. A key that podTemplate or service.annotations sets
                  wins.
              podTemplate:
                properties:
                  metadata:
                    properties:
                      labels:
                        description: Labels of the pods. The prefix textgen.dev/ is the operator's.
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        description: Annotations of the pods.
                        type: object
                        additionalProperties:
                          type: string
                    type: object
                    description: Added to the metadata of every pod.
                  spec:
                    description: Part of a pod's spec. Lists are merged by name; the containers are engine, runtime and (init)
                      fetch.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: Merged into the pods last. Host access, privilege and service accounts need the administrator's
                  consent.
            required:
            - model
            - accelerator
            type: object
            x-kubernetes-validations:
            - message: 'engine.parallelism: tensor times pipeline times data must equal accelerator.count times nodes'
              rule: '!has(self.engine) || !has(self.engine.parallelism) || [self.engine.parallelism].all(p, [has(self.accelerator.count)
                ? self.accelerator.count : 1].all(count, [has(self.accelerator.nodes) ? self.accelerator.nodes : 1].all(nodes,
                [has(p.data) ? p.data : 1].all(data, [has(p.pipeline) ? p.pipeline : (has(p.tensor) ? p.tensor * data == count
                : data == 1) ? nodes : 1].all(stages, has(p.tensor) ? p.tensor * stages * data == count * nodes : count *
                nodes % (stages * data) == 0)))))'
            - message: engine.memoryFraction and engine.cpuOffload do not apply to accelerator.type cpu
              rule: self.accelerator.type != 'cpu' || !has(self.engine) || !has(self.engine.memoryFraction) && !has(self.engine.cpuOffload)
            - message: 'warmup.probes: each preset must be one of generation.presets'
              rule: '!has(self.warmup) || !has(self.warmup.probes) || self.warmup.probes.all(probe, !has(probe.preset) ||
                has(self.generation) && has(self.generation.presets) && self.generation.presets.exists(preset, preset.name
                == probe.preset))'
            - message: model.servedName may not hold a colon with SGLang, which reads what follows it as a LoRA adapter
              rule: '!has(self.engine) || !has(self.engine.name) || self.engine.name != ''sglang'' || !has(self.model.servedName)
                || !self.model.servedName.contains('':'')'
            - message: 'transformers and mindformers use one device: leave out accelerator.count, and scale with replicas'
              rule: '!(has(self.engine) && has(self.engine.name) && self.engine.name in [''transformers'', ''mindformers''])
                || !has(self.accelerator.count) || self.accelerator.count == 1'
            - message: 'accelerator.nodes: transformers and mindformers run on one node: use engine.name vllm or sglang'
              rule: '!(has(self.engine) && has(self.engine.name) && self.engine.name in [''transformers'', ''mindformers''])
                || !has(self.accelerator.nodes) || self.accelerator.nodes == 1'
            - message: 'task: transformers and mindformers only generate: use engine.name vllm or sglang'
              rule: '!(has(self.engine) && has(self.engine.name) && self.engine.name in [''transformers'', ''mindformers''])
                || !has(self.task) || self.task == ''generate'''
            - message: 'generation: noRepeatNgramSize needs engine.name transformers or mindformers: use repetitionPenalty'
              rule: has(self.engine) && has(self.engine.name) && self.engine.name in ['transformers', 'mindformers'] || !has(self.generation)
                || (!has(self.generation.defaults) || !has(self.generation.defaults.noRepeatNgramSize)) && (!has(self.generation.presets)
                || self.generation.presets.all(p, !has(p.noRepeatNgramSize)))
            - message: autoscaling.targetConcurrency must be at most limits.maxConcurrency plus limits.maxQueue, which is
                all that a replica takes
              rule: '!has(self.autoscaling) || !has(self.autoscaling.targetConcurrency) || self.autoscaling.targetConcurrency
                <= (has(self.limits) && has(self.limits.maxConcurrency) ? self.limits.maxConcurrency : 256) + (has(self.limits)
                && has(self.limits.maxQueue) ? self.limits.maxQueue : 512)'
            - message: 'engine.name: sglang does not run on ascend 310p: use vllm'
              rule: '!has(self.engine) || !has(self.engine.name) || self.engine.name != ''sglang'' || !has(self.accelerator.arch)
                || !(self.accelerator.arch in [''310p''])'
            - message: 'engine.name: mindformers does not run on ascend 310p: use vllm'
              rule: '!has(self.engine) || !has(self.engine.name) || self.engine.name != ''mindformers'' || !has(self.accelerator.arch)
                || !(self.accelerator.arch in [''310p''])'
            - message: 'engine.name: mindformers runs on ascend and cpu only: use vllm'
              rule: '!has(self.engine) || !has(self.engine.name) || self.engine.name != ''mindformers'' || !has(self.accelerator.type)
                || !(self.accelerator.type in [''nvidia'', ''amd''])'
            - message: 'engine.name: transformers does not run on ascend: use vllm or mindformers'
              rule: '!has(self.engine) || !has(self.engine.name) || self.engine.name != ''transformers'' || !has(self.accelerator.type)
                || !(self.accelerator.type in [''ascend''])'
            - message: 'adapters: mindformers cannot load them: use engine.name vllm, sglang or transformers'
              rule: '!has(self.adapters) || !has(self.engine) || !has(self.engine.name) || self.engine.name != ''mindformers'''
            - message: 'adapters: only the task generate takes them: merge the adapter into an embedder or a reranker'
              rule: '!has(self.adapters) || !has(self.task) || self.task == ''generate'''
            - message: 'generation.presets: each adapter must be one of adapters'
              rule: '!has(self.generation) || !has(self.generation.presets) || self.generation.presets.all(preset, !has(preset.adapter)
                || has(self.adapters) && self.adapters.exists(each, each.name == preset.adapter))'
            description: What to serve, and how.
          status:
            properties:
              phase:
                enum:
                - Pending
                - Fetching
                - Converting
                - Starting
                - Warming
                - Ready
                - Degraded
                - Failed
                - Stopped
                - Idle
                type: string
                description: The state in one word. Failed and Degraded both need mending; when Degraded, some pod still serves.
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
              download:
                properties:
                  doneBytes:
                    description: Bytes that are in the store.
                    type: integer
                  totalBytes:
                    description: Bytes of all the files.
                    type: integer
                required:
                - doneBytes
                - totalBytes
                type: object
                description: The progress of a download, while one runs.
              resolved:
                properties:
                  revision:
                    description: The commit that the pods serve.
                    type: string
                  weightBytes:
                    description: The size of the weights.
                    type: integer
                  totalBytes:
                    description: The size of all the files that are downloaded.
                    type: integer
                  engineImage:
                    description: The image of the engine container.
                    type: string
                  runtimeImage:
                    description: The image of the runtime container.
                    type: string
                  contextLength:
                    type: integer
                    description: The most tokens in prompt and reply together, as the ready pods' engines report it.
                required:
                - revision
                - weightBytes
                - totalBytes
                - engineImage
                - runtimeImage
                type: object
                description: What the serving revision is made of; until one has served, the first candidate.
              apiKeys:
                properties:
                  names:
                    description: The Secret's entries that some pod accepts. One that is gone from here has no open request
                      either.
                    items:
                      type: string
                    type: array
                  loadedAt:
                    description: Every pod has read its keys at this time or later.
                    format: date-time
                    type: string
                required:
                - names
                - loadedAt
                type: object
                description: The keys in force, unless a pod that has keys does not report them.
              canary:
                properties:
                  revision:
                    description: Its number in history.
                    type: integer
                  weight:
                    description: The percentage of conversations that it gets now, which is 0 while it is not ready or fails.
                    type: integer
                  ready:
                    description: Its ready replicas out of those that are wanted, such as 0/1.
                    type: string
                required:
                - revision
                - weight
                - ready
                type: object
                description: The canary, while there is one. The other counts of pods leave it out.
              adapters:
                items:
                  properties:
                    name:
                      description: As in spec.adapters.
                      type: string
                    state:
                      enum:
                      - Pending
                      - Ready
                      - Failed
                      type: string
                      description: Ready once every ready pod has warmed the weights that the spec asks for.
                    reason:
                      type: string
                      description: Why it is not Ready, in one word for programs.
                    message:
                      type: string
                      description: The cause and the remedy, for people.
                    commit:
                      type: string
                      description: The commit that it is pinned to.
                    rank:
                      type: integer
                      description: Its LoRA rank.
                    readyReplicas:
                      description: 'Pods that answer under this name, with these weights or, until those are warm, with the
                        earlier ones. Default: 0.'
                      type: integer
                  required:
                  - name
                  - state
                  type: object
                type: array
                description: How each of spec.adapters stands.
              history:
                description: The last ten revisions, oldest first. Each is a pod template, a commit, generation settings and
                  adapters.
                items:
                  properties:
                    number:
                      description: Counts up with each change. A revision that is tried again gets a new number.
                      type: integer
                    commit:
                      description: The model's commit.
                      type: string
                    state:
                      enum:
                      - Serving
                      - Candidate
                      - Failed
                      - Previous
                      type: string
                      description: Serving is the last good one. A Candidate is on its way to replace it.
                    message:
                      type: string
                      description: Why it failed.
                  required:
                  - number
                  - commit
                  - state
                  type: object
                type: array
              conditions:
                description: The state in detail.
                items:
                  properties:
                    type:
                      description: Fits, WeightsReady, Progressing, Available (some pod serves) or Ready (the current spec
                        serves). Reconciling, Stalled and Unprotected (exposed with no API keys) are listed only while they
                        hold.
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
