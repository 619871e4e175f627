# One model and two LoRA fine-tunes of it, on one GPU. Name adapters of your own: see docs/adapters.md.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: qwen
spec:
  model:
    uri: hf://Qwen/Qwen2.5-7B-Instruct
  accelerator:
    type: nvidia
  adapters:
    - name: sql # Callers ask for the model sql.
      uri: hf://your-org/qwen2.5-7b-sql-lora
    - name: triage
      uri: s3://your-bucket/triage/checkpoint-1200
  generation:
    presets:
      - name: urgency # The model qwen@urgency is the adapter triage, under this constraint.
        adapter: triage
        constraint:
          choice: [low, normal, urgent]
