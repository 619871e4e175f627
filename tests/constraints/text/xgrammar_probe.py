"""Runs in an engine's environment: reads grammars and texts as JSON, and prints what the real xgrammar makes of them.

A text counts as allowed only if the mask offered each of its tokens and then the end, as it must in real decoding.
"""

import json
import sys
import time

import xgrammar
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
info = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
compiler = xgrammar.GrammarCompiler(info, max_threads=1, cache_enabled=False)
mask = xgrammar.allocate_token_bitmask(1, info.vocab_size)


def offers(matcher, token):
    matcher.fill_next_token_bitmask(mask)
    return bool(int(mask[0, token // 32]) >> token % 32 & 1)


def allows(compiled, text, seconds):
    matcher = xgrammar.GrammarMatcher(compiled)
    tokens = tokenizer.encode(text, add_special_tokens=False)
    if b"".join(spelling[token] for token in tokens) != text.encode():  # the vocabulary lacks some control bytes
        if not matcher.accept_string(text):
            return False
        tokens = []
    for token in tokens:
        started = time.process_time()
        taken = offers(matcher, token) and matcher.accept_token(token)
        seconds.append(time.process_time() - started)
        if not taken:
            return False
    # Since 0.2.9 the stop token is also offered where its spelling would complete the grammar, as after `Answer: ` in
    # `Answer: .+`. No grammar can prevent that, so such an answer is for the check to refuse.
    complete = matcher.is_completed() if hasattr(matcher, "is_completed") else True
    return complete and offers(matcher, info.stop_token_ids[0])


def judge(grammar, texts):
    started = time.process_time()
    compiled = compiler.compile_grammar(grammar)
    compiling, seconds = time.process_time() - started, []
    allowed = [text for text in texts if allows(compiled, text, seconds)]
    return {"allowed": allowed, "compile_seconds": compiling, "token_seconds": sum(seconds) / max(len(seconds), 1)}


spelling = info.decoded_vocab
json.dump([judge(grammar, texts) for grammar, texts in json.load(sys.stdin)], sys.stdout)
