"""Manifests for tests, which state only what they vary, and the ones that both the CLI and the API server refuse."""

import copy
from pathlib import Path

import yaml

from textgen_crds.manifest import parse

CHECKOUT = Path(__file__).parents[2]
EXAMPLE = yaml.safe_load((CHECKOUT / "examples/vllm-cpu.yaml").read_text())


def manifest(name="smol", **sections):
    """The example, with these sections of the spec merged in."""
    document = copy.deepcopy(EXAMPLE)
    document["metadata"]["name"] = name
    for section, value in sections.items():
        document["spec"][section] = document["spec"].get(section, {}) | value if isinstance(value, dict) else value
    return document


def resource(name="smol", **sections):
    return parse(manifest(name, **sections))


def _presets(*presets):
    return {"presets": list(presets)}


_GPUS = {"type": "nvidia", "count": 4}
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/inspect"
_KEY = {"name": "keys", "key": "a"}

# By what the message must hold.
REFUSED = [
    ("metadata.name", manifest("7b")),
    ("metadata.name", manifest("qwen2.5")),
    ("metadata.name", manifest("a" * 41)),
    ("spec.accelerator", manifest(accelerator=None)),
    ("spec.accelerator.type", manifest(accelerator={"type": "tpu"})),
    ("spec.accelerator.count", manifest(accelerator={"type": "nvidia", "count": 0})),
    ("arch must be", manifest(accelerator={"type": "nvidia", "arch": "gfx942"})),
    ("arch must be", manifest(accelerator={"type": "amd", "arch": "910b"})),
    ("1 or even for a3", manifest(accelerator={"type": "ascend", "arch": "a3", "count": 3})),
    ("at most 8", manifest(accelerator={"type": "ascend", "count": 16})),
    ("sglang does not run on", manifest(accelerator={"type": "ascend", "arch": "310p"}, engine={"name": "sglang"})),
    ("ascend and cpu only", manifest(accelerator={"type": "nvidia"}, engine={"name": "mindformers"})),
    ("transformers does not run on", manifest(accelerator={"type": "ascend"}, engine={"name": "transformers"})),
    ("version need", manifest(engine={"name": "transformers", "version": "5.0"})),
    ("do not apply to type cpu", manifest(accelerator={"count": 2})),
    ("hf://", manifest(model={"uri": "Qwen/Qwen2.5-7B-Instruct"})),
    ("hf://", manifest(model={"uri": "https://huggingface.co/Qwen/Qwen2.5-7B-Instruct"})),
    ("hf://", manifest(model={"uri": "hf://../etc"})),
    ("modelscope://org/name", manifest(model={"uri": "modelscope://Qwen"})),
    ("s3://bucket/prefix", manifest(model={"uri": "s3://models/a//b"})),
    ("pvc://claim/path", manifest(model={"uri": "pvc://models/../etc"})),
    ("oci://registry/repository:tag", manifest(model={"uri": "oci://registry.example/Qwen:v1"})),
    ("hf://", manifest(adapters=[{"name": "sql", "uri": "org/sql-lora"}])),
    ("spec.adapters[0].name", manifest(adapters=[{"name": "sql@v2", "uri": "hf://org/sql"}])),
    ("do not apply to a pvc://", manifest(adapters=[{"name": "sql", "uri": "pvc://tuned/sql", "revision": "v2"}])),
    ("mindformers cannot load them", manifest(engine={"name": "mindformers"}, adapters=[])),
    ("only the task generate", manifest(task="embed", adapters=[])),
    ("each adapter must be one of", manifest(generation=_presets({"name": "query", "adapter": "sql"}))),
    ("keepUnusedDays applies only", manifest(storage={"type": "Volume", "keepUnusedDays": 30})),
    ("compileCache needs type Volume", manifest(storage={"compileCache": True})),
    ("spec.storage.keepUnusedDays", manifest(storage={"type": "NodeCache", "keepUnusedDays": 0})),
    ("do not apply to a pvc://", manifest(model={"uri": "pvc://models/qwen", "revision": "v1"})),
    ("do not apply to type cpu", manifest(accelerator={"memory": "24Gi"})),
    ("spec.accelerator.memory", manifest(accelerator={"type": "nvidia", "memory": "24GB"})),
    ("spec.model.endpoint", manifest(model={"endpoint": "mirror.example"})),
    ("spec.model.servedName", manifest(model={"servedName": "a@b"})),
    ("colon", manifest(model={"servedName": "qwen:7b"}, engine={"name": "sglang"})),
    ("need name vllm or sglang", manifest(engine={"name": "transformers", "quantization": "awq"})),
    ("hermes or none", manifest(engine={"name": "mindformers", "toolParser": "mistral"})),
    ("only generate", manifest(task="embed", engine={"name": "transformers"})),
    ("spec.task", manifest(task="classify")),
    ("spec.engine.hangSeconds", manifest(engine={"hangSeconds": 0})),
    ("use one device", manifest(accelerator=_GPUS, engine={"name": "transformers"})),
    ("noRepeatNgramSize needs", manifest(generation={"defaults": {"noRepeatNgramSize": 3}})),
    ("noRepeatNgramSize needs", manifest(generation=_presets({"name": "a", "noRepeatNgramSize": 3}))),
    ("spec.replicas", manifest(replicas=-1)),
    ("set maxReplicas to scale", manifest(autoscaling={"targetConcurrency": 8})),
    ("spec.autoscaling.zeroAfterSeconds", manifest(autoscaling={"zeroAfterSeconds": 0})),
    ("all that a replica takes", manifest(autoscaling={"maxReplicas": 2, "targetConcurrency": 769})),
    ("spec.routing.policy", manifest(routing={"policy": "roundRobin"})),
    ("spec.routing.replicas", manifest(routing={"replicas": 0})),
    ("spec.engine.maxModelLength", manifest(engine={"maxModelLength": 8})),
    ("spec.engine.memoryFraction", manifest(accelerator=_GPUS, engine={"memoryFraction": 0})),
    ("spec.engine.cpuOffload", manifest(accelerator=_GPUS, engine={"cpuOffload": "4GB"})),
    ("do not apply to accelerator.type cpu", manifest(engine={"memoryFraction": 0.5})),
    ("tensor times pipeline", manifest(accelerator=_GPUS, engine={"parallelism": {"tensor": 2}})),
    ("tensor times pipeline", manifest(accelerator=_GPUS, engine={"parallelism": {"pipeline": 3}})),
    ("tensor times pipeline", manifest(accelerator=_GPUS, engine={"parallelism": {"data": 3}})),
    ("tensor times pipeline", manifest(accelerator=_GPUS | {"nodes": 2}, engine={"parallelism": {"tensor": 2}})),
    ("spec.accelerator.nodes", manifest(accelerator={"type": "cpu", "nodes": 0})),
    ("run on one node", manifest(accelerator={"type": "cpu", "nodes": 2}, engine={"name": "transformers"})),
    ("parallelism.expert needs", manifest(engine={"name": "transformers", "parallelism": {"expert": True}})),
    ("spec.engine.env", manifest(engine={"env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]})),
    ("not both", manifest(engine={"env": [{"name": "A", "value": "1", "valueFrom": {"secretKeyRef": _KEY}}]})),
    ("exactly one of secretKeyRef", manifest(model={"env": [{"name": "A", "valueFrom": {}}]})),
    ("spec.generation.defaults.temperature", manifest(generation={"defaults": {"temperature": 3}})),
    ("one limit", manifest(generation=_presets({"name": "a", "maxTokens": 5, "maxNewTokens": 5}))),
    ("spec.generation.presets", manifest(generation=_presets({"name": "a"}, {"name": "a"}))),
    ("exactly one of choice", manifest(generation=_presets({"name": "a", "constraint": {}}))),
    ("exactly one of choice", manifest(generation={"defaults": {"constraint": {"regex": "a", "choice": ["a"]}}})),
    ("constraint.choice[0]", manifest(generation=_presets({"name": "a", "constraint": {"choice": [True, "no"]}}))),
    ("constraint.jsonSchema", manifest(generation={"defaults": {"constraint": {"jsonSchema": {"type": "object"}}}})),
    ("one of generation.presets", manifest(warmup={"probes": [{"name": "p", "prompt": "Hi", "preset": "a"}]})),
    ("maxUnavailable must be above 0", manifest(rollout={"maxSurge": 0})),
    ("maxUnavailable must be above 0", manifest(rollout={"maxSurge": "0%", "maxUnavailable": 0})),
    ("spec.rollout.maxSurge", manifest(rollout={"maxSurge": "many"})),
    ("spec.rollout.maxSurge", manifest(rollout={"maxSurge": -1})),
    ("only to type Volume", manifest(storage={"storageClassName": "fast"})),
    ("existing claim", manifest(storage={"type": "Volume", "claimName": "models", "size": "1Gi"})),
    ("size does not apply", manifest(storage={"type": "NodeCache", "size": "1Gi"})),
    ("spec.podTemplate.nodeSelector", manifest(podTemplate={"nodeSelector": {"a": "b"}})),
    ("spec.service.port", manifest(service={"port": 0})),
    ("either apiKeysSecretRef or open", manifest(auth={"open": False})),
    ("either apiKeysSecretRef or open", manifest(auth={"open": True, "apiKeysSecretRef": {"name": "keys"}})),
    ("spec.childMetadata.labels", manifest(childMetadata={"labels": {"team": "two words"}})),
    ("a key must be a name", manifest(childMetadata={"labels": {"cost centre": "a"}})),
    ("a key must be a name", manifest(childMetadata={"annotations": {"a/b/c": "a"}})),
    ("is reserved", manifest(childMetadata={"labels": {"textgen.dev/service": "other"}})),
    ("is reserved", manifest(childMetadata={"labels": {"pod-template-hash": "a"}})),
    ("is reserved", manifest(childMetadata={"annotations": {_APPARMOR: "unconfined"}})),
]

EVERY_FIELD = manifest(
    "qwen",
    model={
        "uri": "hf://Qwen/Qwen2.5-7B-Instruct",
        "revision": "v1",
        "servedName": "qwen-7b",
        "endpoint": "https://mirror.example",
        "credentialsSecretRef": {"name": "hub"},
        "caBundleRef": {"name": "authorities"},
        "env": [{"name": "HTTPS_PROXY", "value": "http://proxy.example:3128"}],
        "chatTemplate": "{{ messages[-1].content }} $(HOME)",
        "trustRemoteCode": True,
    },
    accelerator={"type": "nvidia", "count": 4, "memory": "24Gi", "resourceName": "example.com/gpu"},
    engine={
        "name": "vllm",
        "image": "registry.example/vllm:custom",
        "version": "0.32.0",
        "dtype": "float16",
        "quantization": "awq",
        "maxModelLen": 8192,
        "memoryFraction": 0.85,
        "enforceEager": True,
        "cpuOffload": "1536Mi",
        "parallelism": {"tensor": 2, "pipeline": 2},
        "toolParser": "hermes",
        "reasoningParser": "qwen3",
        "resources": {"requests": {"cpu": 4}, "limits": {"memory": "65536Mi"}},
        "env": [{"name": "EMPTY", "value": ""}, {"name": "HOME", "valueFrom": {"configMapKeyRef": _KEY}}],
        "extraArgs": ["--seed=7"],
    },
    runtime={"image": "registry.example/textgen:1", "resources": {"requests": {"cpu": "0.5"}}},
    replicas=2,
    storage={"type": "Volume", "size": "40960Mi", "storageClassName": "fast", "accessMode": "ReadWriteOnce"},
    podTemplate={
        "metadata": {"labels": {"team": "search"}},
        "spec": {
            "nodeSelector": {"pool": "inference"},
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "8192Mi"}}],
        },
    },
    generation={
        "defaults": {"temperature": 0.7, "maxTokens": 512, "seed": 2**40},
        "presets": [{"name": "sentiment", "temperature": 0, "constraint": {"choice": ["正面", "负面", "中性"]}}],
    },
    guided={"maxAttempts": 2},
    limits={"maxConcurrency": 64},
    warmup={"probes": [{"name": "mood", "prompt": "Good.", "preset": "sentiment", "expectRegex": "正面"}]},
    auth={"apiKeysSecretRef": {"name": "keys"}},
    childMetadata={"labels": {"example.com/cost-centre": "4711"}, "annotations": {"owner": "Search team"}},
    rollout={"maxSurge": 0, "maxUnavailable": "50%", "drainSeconds": 60},
    service={"type": "NodePort", "port": 8080, "annotations": {"example.com/team": "search"}},
)
