import json
import sys

import sglang as sgl

SCHEMA = json.dumps({"type": "object", "properties": {"salty": {"type": "boolean"}}, "required": ["salty"]})


@sgl.function
def interview(s):
    s += "Is the sea salty? As JSON: " + sgl.gen("verdict", json_schema=SCHEMA, temperature=0)
    s += "\nThe capital of France is " + sgl.gen("capital", choices=["a banana", "Paris"])
    s += ".\nDays in a week: " + sgl.gen("days", dtype=int, temperature=0, max_tokens=8)
    s.fork(2).join()  # sends the text so far, with no reply asked for


backend = sgl.RuntimeEndpoint(sys.argv[1])
for stream in (False, True):
    state = interview.run(backend=backend, stream=stream)
    assert isinstance(json.loads(state["verdict"])["salty"], bool)
    assert state["capital"] == "Paris"
    assert state["days"].isdigit()
    assert state.error() is None
