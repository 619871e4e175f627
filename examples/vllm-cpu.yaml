apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: smol
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  accelerator:
    type: cpu
