"""Between text and tokens: the tokenizer, the chat template, and reading a reply as it grows."""
