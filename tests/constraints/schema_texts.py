"""What can be decoded under a lowered schema."""

import json
import random

from textgen_runtime.constraints import schema as json_schema
from textgen_runtime.constraints.language.recognizer import Recognizer


def parsed(schema):
    return json_schema.parse(schema if isinstance(schema, str) else json.dumps(schema))


def samples(grammar, count=60):
    chance = random.Random(1)
    return [grammar.sample(chance, daring=(0.1, 0.5, 0.9)[index % 3]) for index in range(count)]


def decodes(grammar, text):
    return Recognizer(grammar.start, grammar.rules).mismatch(text) is None
