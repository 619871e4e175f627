# One model, five uses. Call a preset as the model `smol@sentiment`, or with the body field `preset`.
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
      maxTokens: 256
    presets:
      - name: sentiment
        systemPrompt: Classify the sentiment of the review.
        temperature: 0
        constraint:
          choice: [正面, 负面, 中性]

      - name: email
        systemPrompt: Reply with an e-mail address only.
        stop: ["\n"] # The regex needs this newline, so it stays in the reply.
        constraint:
          regex: '\w{1,20}@\w{1,20}\.com\n'

      - name: car
        systemPrompt: Describe the car as JSON.
        constraint:
          # As pydantic's model_json_schema() writes it.
          jsonSchema: |
            {
              "$defs": {"CarType": {"enum": ["sedan", "SUV", "Truck", "Coupe"], "title": "CarType", "type": "string"}},
              "properties": {
                "brand": {"title": "Brand", "type": "string"},
                "model": {"title": "Model", "type": "string"},
                "car_type": {"$ref": "#/$defs/CarType"}
              },
              "required": ["brand", "model", "car_type"],
              "title": "Car",
              "type": "object"
            }

      - name: sql
        systemPrompt: Write an SQL query.
        temperature: 0
        constraint:
          grammar: |
            ?start: select_statement
            ?select_statement: "SELECT " column_list " FROM " table_name
            ?column_list: column_name ("," column_name)~0..4
            ?table_name: identifier
            ?column_name: identifier
            ?identifier: /[a-zA-Z_][a-zA-Z0-9_]{0,19}/

      - name: review
        systemPrompt: Summarise the review as JSON.
        constraint:
          jsonSchema: |
            {
              "type": "object",
              "properties": {
                "sentiment": {"enum": ["positive", "negative", "neutral"]},
                "keywords": {"type": "array", "items": {"type": "string", "maxLength": 30}, "maxItems": 5},
                "rating": {"type": "integer", "minimum": 1, "maximum": 5}
              },
              "required": ["sentiment", "keywords", "rating"]
            }
