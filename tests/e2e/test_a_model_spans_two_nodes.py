"""A group on two nodes, each with its own kubelet and containerd. A replica's story on one is in test_groups.py."""

import json
import socket
import struct

import jsonschema
import openai
import pytest

from testbed import model as weights
from testbed import node_config, second_node
from testbed.hub import Hub
from testbed.kube import eventually
from tests.support.manifests import manifest

pytestmark = pytest.mark.alone

PAIR = {"type": "cpu", "nodes": 2}
STORY = [{"role": "user", "content": "Tell me a story about a lighthouse."}]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome", "Oslo"]}, "is_capital": {"type": "boolean"}},
    "required": ["city", "is_capital"],
    "additionalProperties": False,
}


def nodes_of_ranks(space):
    return {pod["spec"]["nodeName"] for pod in space.select("pods", "textgen.dev/group")}


def answers(space):
    """Returns a greedy story, and an answer under a schema."""
    with space.api_url("smol") as url, openai.OpenAI(base_url=url, api_key="-", max_retries=0, timeout=180) as client:
        story = client.chat.completions.create(model="smol", messages=STORY, temperature=0, max_tokens=32)
        city = client.chat.completions.create(
            model="smol",
            messages=[{"role": "user", "content": "Where is the Louvre?"}],
            temperature=0,
            response_format={"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}},
        )
    assert (story.usage.completion_tokens, city.choices[0].finish_reason) == (32, "stop")
    return story.choices[0].message.content, json.loads(city.choices[0].message.content)


def untied(folder):
    """Writes SmolLM2 with a copy of its embeddings as its output layer, which SGLang's last stage cannot share."""
    for file in weights.folder().iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    stored = (folder / "model.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", stored)
    index, data = json.loads(stored[8 : 8 + length]), stored[8 + length :]
    embeddings = index["model.embed_tokens.weight"]
    copy = data[slice(*embeddings["data_offsets"])]
    index["lm_head.weight"] = embeddings | {"data_offsets": [len(data), len(data) + len(copy)]}
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data + copy)
    return folder


@pytest.mark.matrix
def test_the_second_node_is_tainted_and_leaves_nothing(test_cluster):
    def described():
        return test_cluster.api.get(f"/api/v1/nodes/{node_config.SECOND_NAME}")

    with second_node.joined([]):
        assert node_config.SECOND_TAINT in [taint["key"] for taint in described().json()["spec"]["taints"]]
    assert (described().status_code, second_node.node().pid()) == (404, None)
    eventually(lambda: node_config.SECOND_NAME not in dict(socket.if_nameindex()).values())


def test_ranks_meet_across_nodes(space, serve, join_second_node):
    serve(space, accelerator=PAIR, pod=join_second_node())
    space.serving_pods("smol", 1)
    assert nodes_of_ranks(space) == {node_config.NAME, node_config.SECOND_NAME}
    with space.api_url("smol") as url, openai.OpenAI(base_url=url, api_key="-", max_retries=0) as client:
        assert client.chat.completions.create(model="smol", messages=STORY, max_tokens=2).usage.completion_tokens == 2


@pytest.mark.matrix
@pytest.mark.parametrize("name", second_node.SHARING_CORES)
def test_two_nodes_answer_as_one_does(space, join_second_node, tmp_path, name):
    env = [{"name": variable, "value": value} for variable, value in second_node.SHARING_CORES[name].items()]
    engine = {"name": name, "dtype": "float32", "env": env, "resources": {"requests": {"cpu": "100m"}}}
    with Hub(host=space.target.host_address) as hub:
        hub.add(weights.REPO, untied(tmp_path) if name == "sglang" else weights.folder())
        sections = {"model": {"endpoint": hub.endpoint}, "engine": engine}

        space.apply(manifest(accelerator=PAIR, podTemplate={"spec": join_second_node(name)}, **sections))
        space.serving_pods("smol", 1, within=600)
        assert nodes_of_ranks(space) == {node_config.NAME, node_config.SECOND_NAME}
        story, city = answers(space)
        jsonschema.validate(city, CITY)
        print(f"{name} on two nodes: {story!r}, {city}")

        space.kubectl("delete", "tgs", "smol")
        eventually(lambda: space.select("pods"), lambda pods: not pods)
        space.apply(manifest(**sections))
        space.serving_pods("smol", 1, within=600)
        assert answers(space) == (story, city)
