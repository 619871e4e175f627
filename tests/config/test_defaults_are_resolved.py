import contextlib

import pytest

from tests.support.manifests import resource
from textgen_crds.manifest import ManifestError
from textgen_runtime.config.defaults import Defaults
from textgen_runtime.config.errors import SpecError
from textgen_runtime.config.resolve import resolve, resolve_for_pods, weights_request
from textgen_runtime.engines.accelerators import BUILDS, DEVICES
from textgen_runtime.protocol.pod import LiveConfig, ServerConfig
from textgen_runtime.protocol.weights import Inspection

ADMIN = Defaults.model_validate(
    {
        "hub": {"endpoint": "https://mirror.example"},
        "engines": {
            "vllm/cpu": {"image": "admin/vllm:v0.30.0", "env": {"A": "admin", "B": "admin"}, "extraArgs": ["-a"]}
        },
    }
)


def inspection(gib=1, **facts):
    return Inspection(revision="abc", total_bytes=gib * 2**30, weight_bytes=gib * 2**30, **facts)


def test_the_resource_wins_over_the_administrator_who_wins_over_the_table():
    assert resolve(resource()).engine_image == "vllm/vllm-openai-cpu:v0.32.0"
    assert resolve(resource(), None, ADMIN).engine_image == "admin/vllm:v0.30.0"

    engine = {"image": "own/vllm:v0.31.0", "env": [{"name": "A", "value": "own"}], "extraArgs": ["-b"]}
    resolved = resolve(resource(engine=engine), None, ADMIN)
    command = resolved.engine.command(python="python", weights="/w", port=1)
    assert resolved.engine_image == "own/vllm:v0.31.0"
    assert (command.env["A"], command.env["B"], command.argv[-2:]) == ("own", "admin", ("-a", "-b"))


@pytest.mark.parametrize(
    ("model", "endpoint"),
    [({}, "https://mirror.example"), ({"endpoint": "http://own"}, "http://own"), ({"uri": "file:///m"}, None)],
)
def test_the_administrators_mirror_is_for_hub_models_that_name_none(model, endpoint):
    assert weights_request(resource(model=model), ADMIN).endpoint == endpoint


def test_the_runtime_reads_what_it_is_told():
    resolved = resolve(resource(model={"servedName": "chat"}, limits={"maxQueue": 3}, rollout={"drainSeconds": 9}))
    server = ServerConfig.model_validate_json(resolved.server_config("http://127.0.0.1:1", "/w").dump())
    assert (server.served_name, server.drain_seconds) == ("chat", 9)
    assert server.model_id == "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert LiveConfig.model_validate_json(resolved.live.dump()).limits.max_queue == 3


def test_parsers_are_unknown_for_an_engine_that_someone_else_started():
    resolved = resolve(resource())
    assert resolved.server_config("http://e", None).tool_parser is None
    assert resolved.server_config("http://e", "/w").tool_parser is False


@pytest.mark.parametrize(
    ("engine", "stored", "gibibytes"),
    [
        pytest.param({}, "bfloat16", 2 + 4 + 14, id="as stored"),
        pytest.param({"dtype": "float32"}, "bfloat16", 2 + 4 + 28, id="float32 doubles half precision"),
        pytest.param({"name": "mindformers"}, "bfloat16", 2 + 4 + 28, id="MindFormers has only float32"),
        pytest.param({"name": "mindformers"}, "float32", 2 + 4 + 14, id="float32 already"),
        pytest.param({"dtype": "bfloat16"}, "float32", 2 + 4 + 14, id="read before it is halved"),
        pytest.param(
            {"env": [{"name": "VLLM_CPU_KVCACHE_SPACE", "value": "40"}]}, None, 2 + 40 + 14, id="a larger cache"
        ),
    ],
)
def test_a_cpu_pod_requests_the_memory_that_its_model_takes(engine, stored, gibibytes):
    resolved = resolve(resource(engine=engine), inspection(gib=14, dtype=stored))
    assert resolved.engine_resources.requests["memory"] == f"{gibibytes * 1024}Mi"


def test_a_refusal_names_the_charts_entry_that_applies():
    defaults = Defaults.model_validate({"engines": {"vllm/amd": {}, "vllm/amd/gfx942": {"extraArgs": ["--port=1"]}}})
    with pytest.raises(SpecError, match=r"engines\.vllm/amd/gfx942\.extraArgs"):
        resolve(resource(accelerator={"type": "amd"}), None, defaults)


def test_a_limit_of_the_users_displaces_our_request():
    service = resource(accelerator={"type": "nvidia", "count": 2}, engine={"resources": {"limits": {"memory": "1Gi"}}})
    resources = resolve(service, inspection(gib=14)).engine_resources
    assert resources.requests == {"cpu": "3", "nvidia.com/gpu": "2"}
    assert resources.limits == {"memory": "1Gi", "nvidia.com/gpu": "2"}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (
            {"accelerator": {"type": "amd"}, "engine": {"resources": {"limits": {"amd.com/gpu": 2}}}},
            "accelerator.count",
        ),
        ({"engine": {"image": "vllm/vllm-openai:v0.9.2"}}, "0.9.2 is older than 0.23.0"),
        ({"engine": {"name": "sglang"}}, "spec.engine.image: required"),
        ({"model": {"uri": "file:///models/smol"}}, "pods cannot read"),
    ],
)
def test_what_cannot_be_served_is_refused_with_a_remedy(sections, message):
    with pytest.raises(SpecError, match=message):
        resolve_for_pods(resource(**sections), None, Defaults())


@pytest.mark.parametrize("engine", ["vllm", "sglang", "transformers", "mindformers"])
def test_the_resource_takes_exactly_what_the_table_has(engine):
    for (kind, arch), device in DEVICES.items():
        for count in range(1, 17):
            one_device_only = kind == "cpu" or engine in ("transformers", "mindformers")
            in_table = (engine, kind, arch) in BUILDS and count in ({1} if one_device_only else device.counts)
            accelerator = {"type": kind, "count": count} | ({"arch": arch} if arch else {})
            with contextlib.nullcontext() if in_table else pytest.raises(ManifestError):
                resource(accelerator=accelerator, engine={"name": engine})
