# Llama 3 8B on SGLang and one MI300X. The model is gated, so accept its licence on the hub, and then:
#   kubectl create secret generic hub --from-literal=HF_TOKEN=...
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: llama3
spec:
  model:
    uri: hf://meta-llama/Meta-Llama-3-8B-Instruct
    credentialsSecretRef: {name: hub}
  accelerator:
    type: amd
    arch: gfx942
  engine:
    name: sglang
