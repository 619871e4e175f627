# Qwen2.5-7B-Instruct from ModelScope, on vLLM and one 24 GB NVIDIA card, with each kind of constraint as a preset.
apiVersion: textgen.dev/v1alpha1
kind: TextGenService
metadata:
  name: qwen
spec:
  model:
    uri: modelscope://Qwen/Qwen2.5-7B-Instruct
  accelerator:
    type: nvidia
    memory: 24Gi
  engine:
    maxModelLen: 8192
  generation:
    defaults: {temperature: 0.7, maxTokens: 512}
    presets:
      - name: sentiment
        systemPrompt: 判断这条评论的情感。
        temperature: 0
        constraint:
          choice: [正面, 负面, 中性]
      - name: date
        systemPrompt: Reply with the date that the text mentions.
        temperature: 0
        constraint:
          regex: '\d{4}-\d{2}-\d{2}'
      - name: person
        systemPrompt: Extract the person's name and age as JSON.
        temperature: 0
        constraint:
          jsonSchema: |
            {
              "type": "object",
              "properties": {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0}},
              "required": ["name", "age"]
            }
      - name: sql
        systemPrompt: Write the SQL query that answers the question.
        temperature: 0
        constraint:
          grammar: |
            ?start: "SELECT " columns " FROM " NAME
            columns: NAME (", " NAME)*
            NAME: /[a-zA-Z_][a-zA-Z0-9_]*/
  warmup:
    probes:
      - {name: praise, prompt: 这部电影太好看了, preset: sentiment, expectRegex: 正面}
