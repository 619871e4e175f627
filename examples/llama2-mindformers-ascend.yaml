# Llama 2 7B on MindFormers and one Ascend 910B. The weights are converted once, and kept on a volume.
# Build the image from images/mindformers.Dockerfile. The model is gated, so accept its licence on the hub, and then:
#   kubectl create secret generic hub --from-literal=HF_TOKEN=...
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: llama2
spec:
  model:
    uri: hf://meta-llama/Llama-2-7b-chat-hf
    credentialsSecretRef: {name: hub}
  accelerator:
    type: ascend
    arch: 910b
  engine:
    name: mindformers
    image: registry.example/textgen-mindformers:0.2.0
  storage:
    type: Volume
