# No GPU while nobody asks, one at the first request, and up to four under load. See docs/scaling.md.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: qwen
spec:
  model:
    uri: hf://Qwen/Qwen2.5-7B-Instruct
  accelerator:
    type: nvidia
  autoscaling:
    maxReplicas: 4
    targetConcurrency: 24
    zeroAfterSeconds: 900
  # The weights stay here while it sleeps. Replicas on several nodes need a class that offers ReadWriteMany.
  storage:
    type: Volume
    accessMode: ReadWriteMany
