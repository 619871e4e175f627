from tests.server.routes import text_of
from tests.support.front import error_of
from tests.support.script import Say


def ask_for(front, schema):
    return front.chat(response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}})


def test_a_forbidden_word_is_found_between_chinese_characters(engine, front):
    engine.default = lambda body: Say('"我的password是"')
    reply = ask_for(front, {"type": "string", "not": {"pattern": r"\bpassword\b"}})
    assert error_of(reply) == (422, "constraint_violation")


def test_a_required_word_is_found_between_chinese_characters(engine, front):
    engine.script('"这个GPU很快"')
    assert text_of(ask_for(front, {"type": "string", "pattern": r"\bGPU\b"})) == '"这个GPU很快"'
