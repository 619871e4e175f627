import openai
import pytest

from testbed import machine
from testbed import model as weights
from testbed.hub import Hub
from testbed.kube import eventually
from tests.support.manifests import manifest

HELD_AT = 200 * 2**20  # Up to 112 MiB of that are ranges that came early, which do not yet count as done.


@pytest.mark.alone
def test_nothing_is_lost_and_the_answer_is_guided(space, operator):
    if not space.target.host_address:
        pytest.skip("needs an address at which pods reach this machine, to hold a download")
    with Hub(host=space.target.host_address) as hub:
        hub.add(weights.REPO, weights.folder())
        hub.flow.hold(after_bytes=HELD_AT)
        # The shared model has half of a two-core node.
        engine = {"name": "sglang", "dtype": machine.quickest_dtype(), "resources": {"requests": {"cpu": "100m"}}}
        patient = [{"name": "TEXTGEN_STALL_SECONDS", "value": "600"}]  # or it would drop the ranges that are held
        space.apply(manifest("sgl", model={"endpoint": hub.endpoint, "env": patient}, engine=engine))
        status = eventually(
            lambda: space.status("sgl"),
            lambda now: now.get("download", {}).get("doneBytes", 0) > HELD_AT / 4,
        )
        assert status["phase"] == "Fetching"
        assert "%" in space.kubectl("get", "tgs", "sgl")
        (fetching,) = space.pods("sgl")

        with operator.killed():
            assert hub.flow.bytes_served < status["download"]["totalBytes"]
            hub.flow.release()
        status = space.wait_for("sgl", "Serving", within=600)

        (serving,) = space.pods("sgl")
        assert serving["metadata"]["uid"] == fetching["metadata"]["uid"]
        assert hub.flow.bytes_served < 1.05 * status["resolved"]["totalBytes"]

    labels = ["正面", "负面", "中性"]
    with space.api_url("sgl") as url, openai.OpenAI(base_url=url, api_key="-") as client:
        messages = [{"role": "user", "content": "这家店很好。"}]
        reply = client.chat.completions.create(model="sgl", messages=messages, extra_body={"guided_choice": labels})
    assert reply.choices[0].message.content in labels
