"""greedy_replies.py MODEL QUESTION...: prints each question's prompt, and what `generate` adds to it in float32."""

import json
import sys

import transformers

folder, *questions = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
model.generation_config.eos_token_id = None
replies = []
for question in questions:
    chat = [{"role": "user", "content": question}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    prompt, tokens = inputs["input_ids"][0].tolist(), model.generate(**inputs, max_new_tokens=16, do_sample=False)
    replies.append({"prompt": prompt, "tokens": tokens[0, len(prompt) :].tolist()})
print(json.dumps(replies))
