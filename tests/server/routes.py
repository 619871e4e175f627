"""Asks each generation route the same thing in its own dialect, and reads the text out of its answer."""

from tests.support.front import CHAT, HELLO, deltas, events

MESSAGES = "/v1/messages"
ROUTES = (CHAT, "/v1/completions", "/v1/responses", MESSAGES, "/v1/text-generation", "/generate")
_PROMPTS = {CHAT: {"messages": HELLO}, MESSAGES: {"messages": HELLO}, "/v1/responses": {"input": "Hello"}}


def ask(front, route, *, stream=False, **fields):
    if route == "/generate":
        beside = {"preset": fields.pop("preset", None)}
        return front.api.post(route, json={"text": "Hello", "sampling_params": fields, "stream": stream, **beside})
    return front.api.post(route, json={**_PROMPTS.get(route, {"prompt": "Hello"}), "stream": stream, **fields})


def text_of(reply):
    route = reply.raise_for_status().url.path
    if reply.headers["content-type"] == "application/json":
        return _WHOLE.get(route, lambda body: body["text"])(reply.json())
    if route == CHAT:
        return "".join(deltas(reply))
    pieces = [_PIECE.get(route, lambda event: event["text"])(event) for event in events(reply) if event != "[DONE]"]
    return pieces[-1] if route == "/generate" else "".join(pieces)


def ending_of(reply):
    """The object that says how the reply ended."""
    whole = reply.raise_for_status().headers["content-type"] == "application/json"
    if reply.url.path == MESSAGES and not whole:
        return events(reply)[-2]["delta"]
    last = reply.json() if whole else [event for event in events(reply) if event != "[DONE]"][-1]
    return last["choices"][0] if "choices" in last else last.get("meta_info") or last.get("response") or last


_WHOLE = {
    CHAT: lambda body: body["choices"][0]["message"]["content"],
    "/v1/completions": lambda body: body["choices"][0]["text"],
    "/v1/responses": lambda body: body["output"][-1]["content"][0]["text"],
    MESSAGES: lambda body: body["content"][-1]["text"],
}
_PIECE = {
    "/v1/completions": lambda event: event["choices"][0]["text"],
    "/v1/responses": lambda event: event["delta"] if event["type"] == "response.output_text.delta" else "",
    MESSAGES: lambda event: event.get("delta", {}).get("text", ""),
}
