# The image of the operator, and of the runtime and download containers in each model's pods.
image:
  repository: textgen
  tag: ""  # the chart's appVersion if empty
  pullPolicy: IfNotPresent

# Defaults for each engine and accelerator. A resource's own fields win over them. For example:
#   vllm/nvidia:
#     image: registry.example/vllm-openai:v0.29.0
#     env: {NCCL_DEBUG: WARN}
#     extraArgs: [--max-num-seqs=128]
engines: {}

hub:
  # A Hugging Face mirror, for the resources that set no model.endpoint.
  endpoint: ""

crd:
  # False where the CRD is applied by other means, from the crds folder of the checkout.
  install: true

# Of the operator's own pod.
resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
