"""Seeded properties. The references are Python's `re` and Lark's Earley parser with its complete dynamic lexer."""

import re

import lark
import llguidance
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.constraints.text import generators as gen
from textgen_runtime.constraints import grammar, regex
from textgen_runtime.constraints.grammar.library import TERMINALS
from textgen_runtime.constraints.types import ConstraintError

SHORT_TEXTS = gen.all_texts(gen.REGEX_ALPHABET, 3)


def accepted(parse, source, texts):
    try:
        language = parse(source)
    except ConstraintError as error:
        if "no text" not in str(error):
            raise
        return [], None
    return [text for text in texts if language.check(text) is None], language.lower().text


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


def loads_in_llguidance(gbnf):
    return llguidance.LLMatcher.validate_grammar(llguidance.grammar_from("gbnf", gbnf)) == ""


@gen.seeded(60)
@given(gen.regexes(assertions=False), st.data(), gen.rngs)
def test_what_a_regex_generates_passes_and_mutations_are_judged_as_re_does(pattern, data, rng):
    reference = re.compile(pattern, re.ASCII)
    text = data.draw(st.from_regex(reference, fullmatch=True, alphabet=gen.REGEX_ALPHABET + "Ab"))
    assume(len(text) < 16)  # or the reference may backtrack for ever
    language = regex.parse(pattern)
    assert language.check(text) is None
    for mutant in gen.mutations(text, gen.REGEX_ALPHABET, rng):
        assert (language.check(mutant) is None) == bool(reference.fullmatch(mutant))


@gen.seeded(120)
@given(gen.regexes(assertions=True))
def test_a_regex_and_its_lowered_form_allow_the_short_texts_that_re_does(pattern):
    expected = [text for text in SHORT_TEXTS if re.fullmatch(pattern, text, re.ASCII)]
    passed, lowered = accepted(regex.parse, pattern, SHORT_TEXTS)
    assert passed == expected
    if lowered:
        assert accepted(grammar.parse, lowered, SHORT_TEXTS)[0] == expected
        assert loads_in_llguidance(lowered)


@gen.seeded(50)
@given(gen.grammars(), st.booleans(), gen.rngs)
def test_what_a_grammar_generates_passes_and_mutations_are_judged_as_lark_does(made, ignore, rng):
    try:
        reference = lark.Lark(made.lark(ignore), lexer="dynamic_complete", ambiguity="forest", maybe_placeholders=False)
    except lark.GrammarError:  # it refuses an alternative that is given twice
        assume(False)
    derived = made.derivations(rng, gap=" " if ignore else "")
    mutants = [mutant for text in [*derived, "ab"] for mutant in gen.mutations(text, gen.GRAMMAR_ALPHABET, rng, 2)]
    texts = derived + mutants
    expected = derived + [mutant for mutant in mutants if parses(reference, mutant)]
    passed, lowered = accepted(grammar.parse, made.lark(ignore), texts)
    assert passed == expected
    if not ignore:
        assert accepted(grammar.parse, made.gbnf(), texts)[0] == expected
    if lowered:
        assert accepted(grammar.parse, lowered, texts)[0] == expected
        assert loads_in_llguidance(lowered)


@pytest.mark.parametrize("path", TERMINALS)
def test_an_imported_terminal_is_the_one_that_lark_has(path):
    source = f"start: T\n%import {path} -> T"
    reference = re.compile(lark.Lark(source).terminals[0].pattern.to_regexp())
    alphabet = '"\\a\n' if "STRING" in path else "/*-#\n" if "COMMENT" in path else "1.e-"
    texts = [*gen.all_texts(alphabet, 5), *gen.all_texts("_gF0+E \t\r\n\f\xa0", 2)]
    # `match`, because Lark's lexer takes the first match, which for a lazy quantifier is the shortest.
    expected = [text for text in texts if (found := reference.match(text)) and found[0] == text]
    assert expected
    assert accepted(grammar.parse, source, texts)[0] == expected
