"""Reads Lark, with llguidance's additions.

What only shapes Lark's parse tree or settles its ambiguities (`?`, `!`, aliases, priorities) leaves the language as it
is, so it is read and dropped. The `lark` package is not used: its loader opens the files that `%import` names.
"""

import re
from dataclasses import dataclass, replace

from textgen_runtime.constraints.grammar.definitions import Definitions
from textgen_runtime.constraints.grammar.extensions import Extensions
from textgen_runtime.constraints.grammar.library import TERMINALS
from textgen_runtime.constraints.grammar.literals import read_literal
from textgen_runtime.constraints.language import Language
from textgen_runtime.constraints.language.cursor import Cursor
from textgen_runtime.constraints.language.expression import Expr, Ref, alt, repeat, seq
from textgen_runtime.constraints.regex import syntax

MAX_TEMPLATE_USES = 1000

_NAME = r"[^\W\d]\w*+(?:-\w++)*+"
_HEAD = (
    rf"[?!]{{0,2}}(?P<name>{_NAME})[ \t]*+(?:\{{(?P<parameters>[\w\s,-]++)\}})?"
    r"""(?:\[(?P<options>(?:"(?:[^"\\]|\\.)*+"|/(?:[^/\\]|\\.)++/|[^\[\]"/])*+)\])?(?:\.[+-]?[0-9]++)?\s*+:(?!:)"""
)
_QUANTIFIER = r"[*+?]|\{\s*+(?=[0-9,])([0-9]*+)\s*+(?:(,)\s*+([0-9]*+)\s*+)?\}"
_TILDE_COUNT = r"~\s*([0-9]+)(?:\s*(\.\.)\s*([0-9]+))?"
_IGNORED = Ref("%ignore")
_HINTS = {
    **{path.removeprefix("common."): f"add `%import {path}`" for path in TERMINALS if path.startswith("common.")},
    **dict.fromkeys(("a-z", "A-Z", "a-zA-Z", "a-zA-Z0-9"), "[...] means optional in Lark, so write a class as /[...]/"),
}


@dataclass(frozen=True, slots=True)
class _Template:
    parameters: list[str]
    body_at: int


def read(cursor: Cursor) -> Language:
    return _Reader(cursor).grammar()


class _Reader:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._definitions = Definitions(cursor, start="start", assign=":", comment="#|//")
        self._extensions = Extensions(cursor, self._definitions)
        self._ignored: list[Expr] = []
        self._imported: dict[str, str] = {}  # each name's path
        self._templates: dict[str, _Template] = {}
        self._instances: dict[tuple[str, tuple[Expr, ...]], str] = {}  # the rule for a template and its arguments
        self._uninstantiated: list[tuple[str, tuple[Expr, ...], int]] = []
        self._passed: dict[Expr, Expr] = {}  # the rule that stands for an argument
        self._arguments: dict[str, Expr] = {}  # of the template that is being read
        self._in_terminal = False

    def grammar(self) -> Language:
        definitions, rules = self._definitions, self._definitions.rules
        definitions.skip()
        while self._cursor.peek():
            self._statement()
            definitions.skip()
        while self._uninstantiated:
            self._instantiate(*self._uninstantiated.pop())
        definitions.require_complete(_HINTS)
        # Ignored text may follow each terminal, and precede the first.
        rules[_IGNORED.name] = repeat(alt(*self._ignored))
        self._extensions.resolve()
        return definitions.language(before=_IGNORED)

    def _take(self, pattern: str) -> re.Match[str] | None:
        self._definitions.skip()
        return self._cursor.take(pattern)

    def _statement(self) -> None:
        cursor, start = self._cursor, self._cursor.at
        directive = found[1] if (found := cursor.take(r"%(\w*)")) else None
        match directive:
            case None | "override" | "extend":
                self._definition(directive)
            case "ignore":
                self._in_terminal = True
                self._ignored.append(self._alternatives())
            case "import":
                self._import(start)
            case "llguidance":
                if options := self._extensions.json_object().keys() - {"no_forcing"}:
                    raise cursor.error(f"the option {min(options)!a} is not supported: remove it", start)
            case _:
                raise cursor.error(
                    f"%{directive} is not supported: use %import, %ignore, %override or %extend, "
                    "and give every terminal a definition",
                    start,
                )

    def _definition(self, directive: str | None) -> None:
        cursor, rules = self._cursor, self._definitions.rules
        head = self._take(_HEAD)
        if not head:
            if cursor.sees(rf"{_NAME}\s*::"):
                raise cursor.error("GBNF's `::=` and llguidance's parametric rules do not fit Lark: write `name: ...`")
            raise self._definitions.unexpected(
                'a Lark rule, `name: ...`, made of "text", /regexes/, names, (groups) and [optional parts]'
            )
        name = head["name"]
        if head["parameters"]:
            self._template(head)
            return
        lazy, suffix = self._options(head)
        self._in_terminal = lazy or _is_terminal(name)
        self._definitions.skip()
        if name == "start" and (not cursor.peek() or cursor.sees(_HEAD)):
            raise cursor.error("`start` is empty: say what the answer is", head.start())
        body = self._alternatives()
        if lazy:
            body = seq(self._extensions.shortest(seq(body, *suffix), head.start()), _IGNORED)
        if directive is None:
            self._definitions.define(name, body, head.start())
        elif name in rules:
            rules[name] = alt(rules[name], body) if directive == "extend" else body
        else:
            raise cursor.error(f"there is no `{name}` to {directive} yet: drop %{directive}", head.start())

    def _options(self, head: re.Match[str]) -> tuple[bool, list[Expr]]:
        """From `name[lazy, suffix="..."]:`, whether the rule ends as early as it can, and with what."""
        lazy, suffix = False, []
        if head["options"]:
            cursor = replace(self._cursor, at=head.start("options"), end=head.end("options"))
            while cursor.take(r"[\s,]*") and cursor.peek():
                option = cursor.take(r"(lazy)\b|(suffix)\s*=\s*|(?:stop_)?capture\b(?:\s*=\s*\"[^\"]*\")?")
                if not option:
                    raise cursor.error("this option is not supported: a rule may be lazy or have a suffix")
                lazy = lazy or bool(option[1] or option[2])
                if option[2]:
                    name = cursor.take(_NAME)
                    value = self._definitions.use(name[0], name.start()) if name else read_literal(cursor)
                    if value is None:
                        raise cursor.error('a suffix is "text", a /regex/ or the name of a terminal')
                    suffix = [value]
        return lazy, suffix

    def _import(self, start: int) -> None:
        found = self._take(r"([\w.]++)(?:[ \t]*+\(([\w\s,]*+)\)|\s*+->\s*+(\w++))?")
        if not found:
            raise self._cursor.error("expected a terminal to import, such as common.INT")
        paths = [f"{found[1]}.{name}" for name in re.findall(r"\w+", found[2])] if found[2] else [found[1]]
        for path in paths:
            if path not in TERMINALS:
                known = ", ".join(known.removeprefix("common.") for known in TERMINALS if known.startswith("common."))
                raise self._cursor.error(
                    f"`{path}` cannot be imported: define it in the grammar, or take from `common` one of {known}",
                    start,
                )
            name = found[3] or path.rpartition(".")[2]
            if self._imported.get(name) != path:
                self._imported[name] = path
                self._definitions.define(name, syntax.parse(TERMINALS[path]), start)

    def _template(self, head: re.Match[str]) -> None:
        """Its body is read again for each set of arguments. This reading finds its end, and its mistakes."""
        if head["options"]:
            raise self._cursor.error("a template takes no options: put them on a plain rule", head.start())
        self._definitions.claim(head["name"], head.start())
        parameters = re.findall(r"[\w-]+", head["parameters"])
        self._templates[head["name"]] = _Template(parameters, self._cursor.at)
        self._body(dict.fromkeys(parameters, _IGNORED))

    def _instantiate(self, name: str, arguments: tuple[Expr, ...], at: int) -> None:
        template = self._templates.get(name)
        if template is None or len(template.parameters) != len(arguments):
            raise self._cursor.error(f"no template `{name}` takes {len(arguments)} arguments: define it", at)
        if len(self._instances) > MAX_TEMPLATE_USES:
            raise self._cursor.error(
                f"templates expand to more than {MAX_TEMPLATE_USES:,} rules: stop `{name}` from growing", at
            )
        self._cursor.at = template.body_at
        body = self._body(dict(zip(template.parameters, arguments, strict=True)))
        self._definitions.define(self._instances[name, arguments], body, at)

    def _body(self, arguments: dict[str, Expr]) -> Expr:
        self._arguments, self._in_terminal = arguments, False
        body = self._alternatives()
        self._arguments = {}
        return body

    def _alternatives(self) -> Expr:
        start = self._cursor.at
        branches: list[Expr] = []
        conjuncts: list[Expr] = []
        parts: list[Expr] = []
        while True:
            if (atom := self._atom()) is not None:
                parts.append(self._quantified(atom))
                continue
            conjuncts.append(seq(*parts))
            parts = []
            if self._in_terminal and self._take("&"):
                continue
            branches.append(self._extensions.both(conjuncts, start) if len(conjuncts) > 1 else conjuncts[0])
            conjuncts = []
            self._take(rf"->\s*{_NAME}")
            if not self._take(r"\|"):
                return alt(*branches)

    def _quantified(self, atom: Expr) -> Expr:
        cursor = self._cursor
        self._definitions.skip()
        if cursor.sees(_HEAD):  # its ? belongs to the next rule
            return atom
        found = cursor.take(_QUANTIFIER) or cursor.take(_TILDE_COUNT)
        return repeat(atom, *cursor.bounds(found)) if found else atom

    def _atom(self) -> Expr | None:
        cursor = self._cursor
        self._definitions.skip()
        start = cursor.at
        if opening := cursor.take(r"[(\[]"):
            with cursor.nested():
                body = self._alternatives()
            self._close(")" if opening[0] == "(" else "]", start)
            return body if opening[0] == "(" else repeat(body, 0, 1)
        if self._in_terminal and cursor.take("~"):
            with cursor.nested():
                operand = self._atom()
            if operand is None:
                raise cursor.error("expected a terminal after ~", start)
            return self._extensions.complement(operand, start)
        if not cursor.sees(rf"{_HEAD}|{_NAME}\s*::") and (name := cursor.take(_NAME)):
            return self._named(name[0], start)
        if cursor.sees(r"%(json|lark|int_ranges)\b"):
            raise cursor.error(
                "this is not supported inside a grammar: write rules for it, or send a JSON Schema alone"
            )
        terminal = self._extensions.substring(start) if cursor.take(r"%regex\b") else read_literal(cursor)
        return terminal if terminal is None or self._in_terminal else seq(terminal, _IGNORED)

    def _named(self, name: str, start: int) -> Expr:
        if name in self._arguments:
            return self._arguments[name]
        if not self._cursor.take(r"[ \t]*\{(?!\s*[0-9,])"):
            used = self._definitions.use(name, start)
            return seq(used, _IGNORED) if _is_terminal(name) and not self._in_terminal else used
        arguments = []
        with self._cursor.nested():
            while (argument := self._atom()) is not None:
                arguments.append(self._as_rule(argument, start))
                self._take(",")
        self._close("}", start)
        key = (name, tuple(arguments))
        if key not in self._instances:
            self._instances[key] = f"{name}{{{len(self._instances)}}}"
            self._uninstantiated.append((*key, start))
        return Ref(self._instances[key])

    def _as_rule(self, argument: Expr, at: int) -> Expr:
        """An argument is passed by name. Copied, it could double in size with each use."""
        if not isinstance(argument, Ref) and argument not in self._passed:
            self._passed[argument] = self._definitions.define(f"(argument {len(self._passed)})", argument, at)
        return self._passed.get(argument, argument)

    def _close(self, closing: str, start: int) -> None:
        if self._take(re.escape(closing)):
            return
        if self._cursor.peek() and not self._cursor.sees(_HEAD):
            hint = " ([...] means optional in Lark: write a class as /[...]/)" if closing == "]" else ""
            raise self._definitions.unexpected(f'"text", a /regex/, a name, | or {closing}{hint}')
        raise self._cursor.error(f"this is never closed: add {closing}", start)


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()
