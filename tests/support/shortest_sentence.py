"""The shortest text of a GBNF grammar: what the scripted engine says under a constraint when it has no script."""

import ast
import functools
import re

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\[(?:[^\]\\]|\\.)*\]|\{[\d,]*\}|[\w-]+|\S')
_NEVER = "\0" * 10_000


@functools.cache
def shortest_sentence(grammar):
    rules = dict(line.split(" ::= ", 1) for line in grammar.split("\n") if line.strip())
    best, before = {}, None
    while best != before:
        before = best
        best = {name: _alternatives(iter(_TOKEN.findall(body)), before) for name, body in rules.items()}
    return best["root"]


def _alternatives(tokens, best):
    options = [[]]
    for token in tokens:
        items = options[-1]
        if token == ")":
            break
        if token == "|":
            options.append([])
        elif token == "(":
            items.append(_alternatives(tokens, best))
        elif token[0] in "*?+{":
            items[-1] *= int(token[1:-1].partition(",")[0] or token == "+")
        elif token[0] == '"':
            items.append(ast.literal_eval(token))
        elif token[0] == "[":
            items.append(next(filter(re.compile(token).match, map(chr, range(0x20, 0x110000))), _NEVER))
        else:
            items.append(best.get(token, _NEVER))
    return min(_NEVER, *map("".join, options), key=len)
