# The image of the operator, and of the runtime and download containers in each model's pods.
image:
  repository: textgen
  tag: ""  # the chart's appVersion if empty
  digest: ""  # such as sha256:...; it wins over the tag
  pullPolicy: IfNotPresent

# Takes the place of the registry in each stock engine image, and in ours if image.repository names none.
registryMirror: ""

# Secrets for pulling every pod's images, as names or as {name: ...}. Each namespace with a service needs its own copy.
imagePullSecrets: []

# The namespaces to serve, with rights in those alone. All if empty.
namespaces: []

# Defaults by engine/accelerator or engine/accelerator/arch. A resource's own fields win over them. For example:
#   vllm/nvidia:
#     image: registry.example/vllm-openai:v0.32.0
#     env: {NCCL_DEBUG: WARN}
#     extraArgs: [--max-num-seqs=128]
# The images of transformers and mindformers are in no registry. Build them from images/, and name them here:
#   transformers/nvidia: {image: registry.example/textgen-transformers:0.2.0}
#   mindformers/ascend: {image: registry.example/textgen-mindformers:0.2.0}
engines: {}

hub:
  # A Hugging Face mirror, for the resources that set no model.endpoint.
  endpoint: ""

nodeCache:
  # The folder on each node under which storage.type NodeCache keeps models. Off if empty.
  root: ""

# Whether pods name their user and group, 65532. With false the cluster assigns them. auto is false on OpenShift.
fixedIds: auto

jobs:
  # Where the Jobs run that inspect and download a model for a service with devices. Anywhere if empty.
  nodeSelector: {}

# What users may put in spec.podTemplate.
podTemplate:
  allowHostAccess: false
  allowPrivilege: false
  allowServiceAccounts: false

# A NetworkPolicy for each service and for the operator. The lists hold NetworkPolicy peers.
networkPolicy:
  enabled: false
  apiFrom: []      # who may call the API; everyone if empty
  metricsFrom: []  # who may read metrics, beside the operator

# The first two need the Prometheus Operator's CRDs; the dashboard is a ConfigMap for Grafana's sidecar.
monitoring:
  podMonitors: false
  alerts: false
  dashboard: false
  labels: {}  # by which your Prometheus selects monitors and rules

crd:
  # False where the CRDs are applied by other means, from the crds folder of the checkout.
  install: true

# Lets the built-in edit and view roles use TextGenServices and TextGenGateways.
userRoles: true

# On every object of the chart.
commonLabels: {}

serviceAccount:
  annotations: {}

# The rest is about the operator's own pods. One of them leads, and another takes over within 20 seconds.
replicaCount: 1
deploymentAnnotations: {}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
extraEnv: []
# Merged over settings that meet the restricted Pod Security level, with a read-only root.
podSecurityContext: {}
securityContext: {}
resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []  # over nodes if empty; an entry with no labelSelector gets the operator's
