# A small model that takes images. See docs/generation.md.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: smolvlm
spec:
  model:
    uri: hf://HuggingFaceTB/SmolVLM-256M-Instruct
  accelerator:
    type: cpu
