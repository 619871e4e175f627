# Apply vllm-cpu.yaml first. This then tries a system prompt on a fifth of its conversations: see docs/canary.md.
# To promote the prompt, remove `rollout`. To drop it, apply vllm-cpu.yaml again.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: smol
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  accelerator:
    type: cpu
  generation:
    defaults:
      systemPrompt: Answer in one sentence.
  rollout:
    canary: {weight: 20}
