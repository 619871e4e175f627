# A reranker, called at /v1/rerank. See docs/embeddings.md.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: reranker
spec:
  model:
    uri: hf://cross-encoder/ms-marco-MiniLM-L6-v2
  accelerator:
    type: cpu
