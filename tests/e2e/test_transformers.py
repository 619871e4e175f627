import re

import openai
import pytest
import yaml

from tests.support.manifests import CHECKOUT


@pytest.mark.alone
def test_the_quickstart_example_answers_from_a_pod(test_cluster, space):
    example = yaml.safe_load((CHECKOUT / "examples/quickstart.yaml").read_text())
    example["spec"]["engine"]["resources"] = {"requests": {"cpu": "100m"}}  # The shared model has half of the node.
    space.apply(example)
    space.serving_pods("smol", 1)
    assert set(space.lives("smol").values()) == {0}

    code = r"[A-Z]{2}-[0-9]{4}"
    with space.api_url("smol") as url, openai.OpenAI(base_url=url, api_key="-", max_retries=0) as client:
        messages = [{"role": "user", "content": "Give a product code."}]
        (choice,) = client.chat.completions.create(
            model="smol", messages=messages, extra_body={"guided_regex": code}
        ).choices
    assert choice.finish_reason == "stop"
    assert re.fullmatch(code, choice.message.content)
