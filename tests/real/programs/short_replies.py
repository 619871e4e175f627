"""Keeps generated requests short enough for an engine on a CPU, and lets more of them reach it."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    body = case.body
    if not isinstance(body, dict):
        return
    for name in ("model", "preset"):
        if isinstance(body.get(name), str):
            del body[name]
    fields = body.setdefault("sampling_params", {}) if case.path == "/generate" else body
    if isinstance(fields, dict) and case.path != "/detokenize":
        for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
            fields.pop(name, None)
        fields["max_new_tokens"] = 2
        if isinstance(fields.get("n"), int):
            fields["n"] = min(fields["n"], 2)
