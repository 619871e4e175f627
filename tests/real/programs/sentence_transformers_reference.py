"""Prints a model's vectors for the texts on standard input or, given a query too, its scores."""

import json
import sys

from sentence_transformers import CrossEncoder, SentenceTransformer

folder, *query = sys.argv[1:]
texts = json.load(sys.stdin)
if query:
    results = CrossEncoder(folder).predict([(*query, text) for text in texts])
else:
    results = SentenceTransformer(folder).encode(texts)
print(json.dumps(results.tolist()))
