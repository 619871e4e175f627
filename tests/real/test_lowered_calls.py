"""The grammar of "a call, or text" in each engine's own xgrammar. No engine is started."""

from tests.constraints.call_or_text import ALLOWED, CALL_OR_TEXT, REFUSED
from tests.real.test_lowered_text import each_engine, probe


@each_engine
def test_text_is_free_and_quick_until_it_begins_a_call(engine):
    (result,) = probe(engine, [(CALL_OR_TEXT, ALLOWED + REFUSED)])
    print(result["compile_seconds"], result["token_seconds"])
    assert result["allowed"] == ALLOWED
    assert result["compile_seconds"] < 3
    assert result["token_seconds"] < 0.002
