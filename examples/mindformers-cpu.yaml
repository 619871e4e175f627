# MindFormers on a CPU: pip install ".[mindformers]", then textgen serve this file.
# Only a cluster uses engine.image: build it from images/mindformers.Dockerfile.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: smol
spec:
  model: {uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct}
  accelerator: {type: cpu}
  engine:
    name: mindformers
    image: registry.example/textgen-mindformers:0.2.0
