"""Each engine writes under an adapter what peft does, while adapters come and go around it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai
import pytest

from testbed import engines, model
from testbed.lora import write_adapter
from testbed.shell import run
from tests.real.cases import USUAL
from tests.real.conftest import example
from tests.support.background import until
from tests.support.fine_tunes import fine_tunes, greedy_text
from tests.support.serve import Serve
from tests.support.tiny_models import PROGRAMS

pytestmark = pytest.mark.usefixtures("no_other_engine")


def test_no_row_of_the_workers_batch_gets_anothers_adapter(tmp_path):
    env = os.environ | engines.ENVIRONMENT["transformers"]
    printed = run(engines.python_for("transformers"), PROGRAMS / "adapters_in_one_batch.py", tmp_path, env=env)
    steps = json.loads(printed.splitlines()[-1])
    assert (len(steps), [step for step, agrees in steps.items() if not agrees]) == (6, [])


@pytest.mark.matrix
@pytest.mark.parametrize("engine", USUAL)
def test_adapters_are_added_replaced_refused_and_removed(engine, tmp_path):
    tuned = fine_tunes()
    first, second = tuned.folders
    for_nothing = write_adapter(tmp_path / "untrained", spread=0, layers=30)

    def manifest(**folders):
        document = example(engine)
        if engine == "sglang":
            document["spec"]["engine"]["env"].append({"name": "PYTHONPATH", "value": str(PROGRAMS / "unpinned")})
        adapters = [{"name": name, "uri": f"file://{folder}"} for name, folder in folders.items()]
        document["spec"] |= {"model": {"uri": f"file://{model.folder()}"}, "adapters": adapters}
        return document

    def settle(**folders):
        def reports():
            return served.http.get(f"{served.admin_url}/status").json()["adapterReports"]

        before = reports()
        served.write(manifest(**folders))
        until(lambda: (now := reports()) != before and len(now) == len(folders) and all(map(is_settled, now)), 300)
        return [each["failure"]["reason"] if each.get("failure") else each["state"] for each in reports()]

    def is_settled(report):
        return report["state"] in ("Ready", "Failed")

    flags = ("--engine-python", engines.python_for(engine), "--cache-dir", tmp_path / "store")
    with Serve(tmp_path, manifest(story=first), *flags) as served, ThreadPoolExecutor() as callers:
        text = partial(greedy_text, served.ready().openai)
        assert [text("smol"), text("story")] == [tuned.base_text, tuned.texts[0]]

        assert settle(story=second, other=first, untrained=for_nothing) == ["Ready", "Ready", "NoEffect"]
        assert list(callers.map(text, ["smol", "other", "story"])) == [tuned.base_text, *tuned.texts]
        asked = {"prompt": "Is the sea salty?", "guided_choice": ["yes", "no"], "choice_scores": True}
        replies = [served.http.post("/v1/completions", json=asked | {"model": name}) for name in ("smol", "story")]
        of_base, of_story = (each.json()["choices"][0]["choice_scores"]["yes"] for each in replies)
        assert of_story != pytest.approx(of_base, rel=0.01)

        assert settle() == []
        with pytest.raises(openai.NotFoundError):
            text("story")
        until(lambda: len(served.http.get(f"{served.engine_url}/v1/models").json()["data"]) == 1)
        assert text("smol") == tuned.base_text
        assert "Starting the engine again" not in served.said
