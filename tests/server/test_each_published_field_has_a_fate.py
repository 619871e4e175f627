"""Every field and kind in the clients' parameter types is honoured, harmless, or refused with a remedy.

When a new version of a client fails this, decide what each field that it names should do, and list it here.
"""

import collections
import functools
import json
import re

import pytest
from anthropic.types import PlainTextSourceParam
from anthropic.types import message_create_params as messages
from openai.types import completion_create_params as completions
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses

from tests.server.spec_walk import Walk
from tests.support.front import CHAT, HELLO
from tests.support.images import data_url, square
from textgen_runtime.worker.api.requests import read_either

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
RED = data_url(square("red"))
FUNCTIONS = [{"name": name, "parameters": SCHEMA} for name in "fg"]
WALK = Walk(
    values={
        "model": ["smol"],
        "text": ["f", "g"],
        "n": [2],
        "best_of": [2],
        "max_tokens": [7],
        "logit_bias": [{"5": 1}],
        "arguments": ["{}"],
        **{name: [RED] for name in ("url", "image_url")},
        "data": [RED.partition(",")[2]],
        "input_examples": [[{"a": 1}]],
        "tools": [[{"type": "function", "name": "f"}]],  # of allowed_tools, where the type says only dict
        **{name: [SCHEMA] for name in ("parameters", "schema", "input_schema")},
    },
    needed={"schema", "image_url", "call_id"},
    usual=[PlainTextSourceParam],
)
# For each route: the client's type, and the tools that a request offers unless the field under test says otherwise.
ROUTES = {
    CHAT: (chat.CompletionCreateParamsBase, {"tools": [{"type": "function", "function": each} for each in FUNCTIONS]}),
    "/v1/completions": (completions.CompletionCreateParamsBase, {}),
    "/v1/responses": (
        responses.ResponseCreateParamsBase,
        {"input": "Hello", "tools": [{"type": "function", **each} for each in FUNCTIONS]},
    ),
    "/v1/messages": (
        messages.MessageCreateParamsBase,
        {"tools": [{"name": name, "input_schema": SCHEMA} for name in "fg"]},
    ),
}


def names(text):
    return set(text.split())


# These, and all within them, change nothing in what the engine is sent.
HARMLESS = names("""
    metadata user safety_identifier user_profile_id workspace_id service_tier speed diagnostics store storage_routing
    prompt_cache_key prompt_cache_options prompt_cache_retention prompt_cache_breakpoint cache_control prediction
    verbosity detail include_obfuscation eager_input_streaming max_tool_calls context_compression
    reasoning.context reasoning.mode reasoning.summary reasoning.generate_summary
    async caller defer_loading output_schema toolset_name
    type id phase status annotations <output_text>.logprobs encrypted_content <text>.citations
    response_format.<text> format.<text> tool_choice.<auto> <function_call_output>.name <function_call_output>.namespace
""")
# The front honours these itself, as other tests show.
BY_THE_FRONT = names("model include_usage parallel_tool_calls disable_parallel_tool_use strict display")
REFUSED = {
    CHAT: names("audio function_call functions modalities moderation web_search_options"),
    "/v1/completions": names("best_of suffix"),
    "/v1/responses": names("""
        access_programs background background_options context_management conversation previous_response_id prompt
        moderation experimental file_id allowed_callers
    """),
    "/v1/messages": names("container inference_geo citations allowed_callers transformations"),
}
# Of the kinds of message, part, tool and so on. Every other one is refused.
TAKEN = {
    CHAT: names("""
        system developer user assistant tool text refusal image_url function allowed_tools json_schema json_object
    """),
    "/v1/completions": set(),
    "/v1/responses": names("""
        message reasoning function_call function_call_output additional_tools input_text output_text refusal
        input_image reasoning_text summary_text function namespace allowed_tools json_schema json_object
        custom custom_tool_call custom_tool_call_output
    """),
    "/v1/messages": names("""
        system user assistant text image document search_result thinking redacted_thinking tool_use tool_result
        tool_reference base64 url object content custom any tool none json_schema
        enabled disabled adaptive between_tools
    """),
}


def is_among(path, listed):
    """Whether it, or a field that holds it, is listed by its name or with its parent's."""
    return any(name in listed or f"{parent}.{name}" in listed for parent, name in zip(("", *path), path, strict=False))


@pytest.mark.parametrize("route", ROUTES)
def test_each_field_is_honoured_harmless_or_refused(engine, front, route):
    kind, beside = ROUTES[route]

    @functools.cache
    def post(body):
        engine.requests.clear()
        return front.api.post(route, content=body, headers={"content-type": "application/json"}), list(engine.requests)

    def ask(fields):
        """Turns under test stand in the middle of a conversation."""
        turns = {name: fields[name] for name in ("messages", "input") if isinstance(fields.get(name), list)}
        around = {name: [*HELLO, *each, {"role": "assistant", "content": "Hi"}, *HELLO] for name, each in turns.items()}
        return post(json.dumps(beside | fields | around, sort_keys=True))

    refused, taken, has_effect = set(), set(), collections.defaultdict(bool)
    for sample in WALK.samples(kind):
        if any(sample.path[:length] in refused for length in range(len(sample.path) + 1)):
            continue
        reply, sent = ask(sample.value)
        if not reply.is_success:
            assert reply.status_code == 400, sample
            assert re.search(": (.+ )?(send|use|set|leave|declare|name|write|wait|put) ", reply.text), (
                sample,
                reply.text,
            )
            refused.add(sample.path)
            continue
        taken.add(sample.path)
        for body in sent:
            # The worker refuses a field that another engine might ignore. It takes no images.
            read_either(json.dumps(body | {"messages": HELLO} if "image_url" in json.dumps(body) else body).encode())
        if sample.without is not None:
            has_effect[sample.path] |= ask(sample.without)[1] != sent

    effective = {path[:length] for path in has_effect if has_effect[path] for length in range(len(path) + 1)}
    holders = {path[:length] for path in taken | refused for length in range(len(path))}
    ignored = has_effect.keys() - effective - holders - refused
    assert not {".".join(path) for path in ignored if not is_among(path, HARMLESS | BY_THE_FRONT)}
    assert all(is_among(path, REFUSED[route]) for path in refused if not path[-1].startswith("<")), refused
    assert REFUSED[route] <= {name for path in refused for name in path}
    kinds = {path[-1].strip("<>") for path in taken if path and path[-1][0] == "<" and not is_among(path, HARMLESS)}
    assert kinds == TAKEN[route]
