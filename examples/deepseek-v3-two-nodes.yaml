# DeepSeek-V3 on two nodes of eight 80 GB NVIDIA cards, over any network: each node holds half of the layers.
# Each also downloads all 690 GB, so keep them with `storage: {type: NodeCache}` or on a ReadWriteMany volume.
# This has never been run: see docs/multi-node.md.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: deepseek
spec:
  model:
    uri: hf://deepseek-ai/DeepSeek-V3
  accelerator:
    type: nvidia
    memory: 80Gi
    count: 8
    nodes: 2
