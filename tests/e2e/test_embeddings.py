import math

import openai
import pytest
import yaml

from testbed import model
from tests.support.manifests import CHECKOUT


@pytest.mark.alone
def test_the_embeddings_example_answers_from_a_pod(hub, space):
    example = yaml.safe_load((CHECKOUT / "examples/embeddings.yaml").read_text())
    example["spec"]["engine"] = {"resources": {"requests": {"cpu": "100m"}}}  # The shared model has half of the node.
    hub.add(model.EMBEDDER, model.folder(model.EMBEDDER))
    example["spec"]["model"]["endpoint"] = hub.endpoint
    space.apply(example)
    space.serving_pods("embedder", 1, within=400)

    texts = ["Why is the sea salty?", "Rivers wash salt into the ocean.", "The night train leaves at nine."]
    with space.api_url("embedder") as url, openai.OpenAI(base_url=url, api_key="-", max_retries=0) as client:
        question, related, unrelated = (
            each.embedding for each in client.embeddings.create(model="embedder", input=texts).data
        )
    assert len(question) == 384
    assert math.dist(question, related) < 0.8 * math.dist(question, unrelated)
