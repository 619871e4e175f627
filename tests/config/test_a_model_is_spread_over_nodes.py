import itertools

import pytest
import yaml

from tests.config.test_a_misfit_is_told_before_the_download import GIB, changed, fit
from tests.support.inspections import DEEPSEEK_V3, DEEPSEEK_V3_BYTES, inspected
from tests.support.manifests import CHECKOUT, manifest
from textgen_crds.manifest import parse
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.fit.check import Verdict
from textgen_runtime.config.resolve import resolve

DEEPSEEK, DENSE = inspected(DEEPSEEK_V3_BYTES, **DEEPSEEK_V3), inspected()
LLAMA_405B = inspected(812 * 10**9, num_hidden_layers=126, num_attention_heads=128, num_key_value_heads=8, head_dim=128)


def spec(count=8, nodes=1, memory="80Gi", name="vllm", **parallelism):
    accelerator = {"type": "nvidia", "memory": memory, "count": count, "nodes": nodes}
    return manifest(accelerator=accelerator, engine={"name": name, "parallelism": parallelism})


def command(document, inspection=DEEPSEEK):
    return resolve(parse(document), inspection).engine.command(python="python", weights="/weights", port=8001)


@pytest.mark.parametrize("name", ["vllm", "sglang"])
@pytest.mark.parametrize("example", ["deepseek-v3-two-nodes", "deepseek-v3-rdma"])
def test_the_examples_fit(example, name):
    document = yaml.safe_load((CHECKOUT / f"examples/{example}.yaml").read_text())
    document["spec"].setdefault("engine", {})["name"] = name

    found = fit(document, DEEPSEEK)

    assert (found.verdict, found.budget.longest_context) == (Verdict.FITS, 163840)
    assert found.message.startswith("on each of 16 devices, weights need 4")


@pytest.mark.parametrize(
    ("document", "first"),
    [
        (spec(), "set accelerator.nodes: 2"),
        (spec(count=1), "set accelerator.count: 8 and accelerator.nodes: 2"),
        (spec(count=4, memory="141Gi"), "set accelerator.count: 6"),
        (spec(tensor=8, pipeline=1), "set accelerator.nodes: 2 and engine.parallelism.pipeline: 2"),
        (spec(tensor=1, data=8, expert=True), "set accelerator.nodes: 2 and engine.parallelism.data: 16"),
    ],
)
def test_more_nodes_are_offered_where_one_is_too_little(document, first):
    found = fit(document, DEEPSEEK)

    assert found.verdict is Verdict.REFUSED
    assert str(found.remedies[0]).startswith(first)


def test_data_parallel_parts_share_only_the_experts():
    def weights(document, inspection):
        return fit(document, inspection).budget.use.weights / GIB

    # Of its 671 billion weights, 17 billion are in no routed expert, and the embeddings among those take two bytes.
    unrouted, whole = 19e9 / GIB, DEEPSEEK_V3_BYTES / GIB
    assert weights(spec(nodes=2), DEEPSEEK) == pytest.approx(whole / 16)
    assert weights(spec(nodes=2, data=16), DEEPSEEK) == pytest.approx(unrouted + (whole - unrouted) / 16, rel=0.03)
    assert weights(spec(count=4, data=4), DENSE) == weights(spec(count=1), DENSE)


def test_each_data_parallel_part_has_a_cache():
    assert (
        fit(spec(count=4, data=4), DENSE).budget.cache_tokens == 4 * fit(spec(count=1), DENSE).budget.cache_tokens > 0
    )


def test_too_many_copies_only_warn_since_the_model_may_have_experts_under_another_name():
    found = fit(spec(count=2, memory="12Gi", data=2), DENSE)

    assert (found.verdict, str(found.remedies[0])) == (Verdict.WARNING, "set engine.parallelism.data: 1")


def test_expert_parallelism_needs_experts_and_sglang_equally_many_on_each_device():
    assert fit(spec(count=2, expert=True), DENSE).reason == "NoExperts"
    assert fit(spec(nodes=3, data=3, expert=True), DEEPSEEK).verdict is Verdict.FITS
    uneven = fit(spec(nodes=3, name="sglang", data=3, expert=True), DEEPSEEK)
    assert uneven.message == "256 experts do not divide among 24 devices: set engine.parallelism.expert: false"


@pytest.mark.parametrize("name", ["vllm", pytest.param("sglang", marks=pytest.mark.matrix)])
def test_every_remedy_fits_when_it_is_followed(name):
    splits = [{}, {"nodes": 2}, {"tensor": 8}, {"nodes": 2, "tensor": 16}, {"data": 4}, {"count": 3, "nodes": 2}]
    for inspection, memory, split in itertools.product([DEEPSEEK, LLAMA_405B], ["40Gi", "80Gi"], splits):
        document = spec(memory=memory, name=name, **split)
        found = fit(document, inspection)
        assert found.remedies or found.verdict is Verdict.FITS, found.message
        for remedy in (each for each in found.remedies if "AWQ" not in str(each)):
            assert fit(changed(document, remedy.settings), inspection).verdict is Verdict.FITS, str(remedy)


@pytest.mark.parametrize(
    ("document", "inspection", "words"),
    [
        (spec(count=3, nodes=2, tensor=2, data=3), DEEPSEEK, "tensor times pipeline is 2, which must divide"),
        (spec(count=3, nodes=2, name="sglang", pipeline=3), DEEPSEEK, "tensor times data is 2, which must divide"),
        (spec(count=1, nodes=2, name="sglang", data=2), DENSE, "set replicas instead"),
    ],
)
def test_what_an_engine_cannot_lay_out_is_refused(document, inspection, words):
    with pytest.raises(SpecError, match=f"spec.engine.parallelism: .*{words}"):
        command(document, inspection)


@pytest.mark.parametrize(
    ("engine", "words"),
    [
        ({"env": [{"name": "VLLM_HOST_IP", "value": "10.0.0.1"}]}, "env: leave out VLLM_HOST_IP"),
        ({"extraArgs": ["--node_rank=1"]}, "would set --node-rank"),
        ({"name": "sglang", "extraArgs": ["--dist-init=a:1"]}, "would set --dist-init-addr"),
    ],
)
def test_what_differs_between_ranks_cannot_be_set_for_all(engine, words):
    command(manifest(engine=engine), DENSE)
    with pytest.raises(SpecError, match=words):
        command(manifest(accelerator={"nodes": 2}, engine=engine), DENSE)


def test_sglang_copies_a_dense_model_and_splits_a_mixtures_attention():
    document = spec(name="sglang", data=2)
    assert {"--tp-size=4", "--dp-size=2"} <= set(command(document, DENSE).argv)
    assert {"--tp-size=8", "--attn-dp-size=2"} <= set(command(document).argv)
    document["spec"]["engine"]["version"] = "0.5.14"
    assert {"--tp-size=8", "--dp-size=2", "--enable-dp-attention"} <= set(command(document).argv)
