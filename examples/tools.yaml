# A small model that calls tools well. See docs/generation.md.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: granite
spec:
  model:
    uri: hf://ibm-granite/granite-4.0-350m
  accelerator:
    type: cpu
