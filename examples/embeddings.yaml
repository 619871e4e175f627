# An embedding model, called at /v1/embeddings. See docs/embeddings.md.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: embedder
spec:
  model:
    uri: hf://sentence-transformers/all-MiniLM-L6-v2
  accelerator:
    type: cpu
