import fcntl
import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import jsonschema
import openai
import pytest

from testbed.hub import Hub
from testbed.kube import eventually
from tests.support import tiny_models

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}, "rank": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "rank"],
    "additionalProperties": False,
}


@contextmanager
def held_open(path):
    """Whoever opens the file to write waits for the end of the block. A small conversion is too brief to see."""
    path.touch()
    with path.open("rb") as stream:
        fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)  # The usual notice, SIGIO, would end this process.
        fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        os.chown(path, path.parent.stat().st_uid, -1)
        yield


@pytest.mark.alone
def test_a_model_is_fetched_converted_and_warmed_and_then_answers_to_a_schema(test_cluster, space):
    def reaches(phase):
        def look():
            status = space.status("tiny")
            assert status.get("phase") != "Failed", status["message"]
            return status

        return eventually(look, lambda status: status.get("phase") == phase, within=400)

    with Hub(host=test_cluster.target.host_address) as hub:
        hub.add("org/tiny", tiny_models.folder("qwen2"))
        hub.flow.hold(after_bytes=100_000)
        manifest = tiny_models.service("hf://org/tiny", endpoint=hub.endpoint)
        manifest["spec"]["engine"]["resources"] = {"requests": {"cpu": "100m", "memory": "1Gi"}}
        space.apply(manifest)
        reaches("Fetching")
        hub.flow.wait_until_held(120)
        (pod,) = space.pods("tiny")
        (partial,) = Path("/var/lib/kubelet/pods", pod["metadata"]["uid"]).glob("volumes/*/store/.partial/*")
        with held_open(partial / "model.ckpt"):
            hub.flow.release()
            assert "converting" in reaches("Converting")["message"]
        reaches("Ready")
    # So small a model's warmup may begin and end between two of the operator's polls.
    space.wait_for_events("tiny", "Converting", "Serving")
    assert set(space.lives("tiny").values()) == {0}

    with (
        space.api_url("tiny") as url,
        openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client,
    ):
        (choice,) = client.chat.completions.create(
            model="tiny",
            messages=[{"role": "user", "content": "Name a city."}],
            response_format={"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}},
        ).choices
    assert choice.finish_reason == "stop"
    jsonschema.validate(json.loads(choice.message.content), CITY)
