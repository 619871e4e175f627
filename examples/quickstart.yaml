# What `make run` serves: a small model on this machine's CPU, with textgen's own worker.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: smol
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  accelerator:
    type: cpu # or nvidia, amd
  engine:
    name: transformers
    dtype: float32 # The checkpoint is in bfloat16, which many CPUs only emulate.
  generation:
    defaults:
      maxTokens: 256
