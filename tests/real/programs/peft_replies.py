"""peft_replies.py MODEL PROMPT TOKENS ADAPTER...: prints the model's greedy text, then each adapter's, in float32."""

import json
import sys

import peft
import transformers

folder, prompt, count, *adapters = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
inputs = tokenizer(prompt, return_tensors="pt")
texts = []
for adapter in (None, *adapters):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    if adapter:
        model = peft.PeftModel.from_pretrained(model, adapter)
    tokens = model.generate(**inputs, max_new_tokens=int(count), do_sample=False)
    texts.append(tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
print(json.dumps(texts))
