"""A service that is up in seconds: a tiny model, and the scripted engine started by vLLM's own command line.

The engine's code comes from a ConfigMap and runs in our image, so there is no image to build. SIGUSR1 freezes it,
and it does not start while its container has a file /tmp/held.
"""

import base64
import io
import json
import random
import zipfile

from testbed import runtime_image
from tests.support.manifests import CHECKOUT, manifest

MODELS = ("org/first", "org/second")
WEIGHT_BYTES = 8 * 2**20
SMALL = {"requests": {"cpu": "10m", "memory": "64Mi"}}

_MAIN = """
import os, signal, sys, threading, time
from tests.support import background, scripted_engine

assert os.path.isfile(f"{sys.argv[2]}/model.safetensors"), "the weights are not where the command line says"
assert "--crash" not in sys.argv, "as an engine that fails only on its device"
while os.path.exists("/tmp/held"):
    time.sleep(0.1)
if "--runner=pooling" in sys.argv:
    from tests.support.pooling_engine import PoolingEngine

    (port,) = (int(flag.removeprefix("--port=")) for flag in sys.argv if flag.startswith("--port="))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    with PoolingEngine("vllm", port):
        threading.Event().wait()
if "--still-importing" in sys.argv:
    print("importing", flush=True)
    threading.Event().wait()
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
signal.signal(signal.SIGUSR1, lambda *_: background.loop().call_soon_threadsafe(threading.Event().wait))
if "--headless" in sys.argv:
    print("following", flush=True)
    threading.Event().wait()
pause = 3600 if "--never-finishing" in sys.argv else 0.02
sys.argv[1:] = [f"--token-seconds={pause}", *(flag for flag in sys.argv if flag.startswith("--port="))]
scripted_engine.main()
"""


def write_model(folder, **changed):
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "max_position_embeddings": 2048}
    (folder / "config.json").write_text(json.dumps(config | changed))
    (folder / "tokenizer.json").write_text("{}")
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ messages }}"}))
    (folder / "model.safetensors").write_bytes(random.randbytes(WEIGHT_BYTES))
    return folder


def engine_config_map():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for package in ("vllm", "vllm/entrypoints", "vllm/entrypoints/cli", "tests", "tests/support"):
            archive.writestr(f"{package}/__init__.py", "")
        archive.writestr("vllm/entrypoints/cli/main.py", _MAIN)
        for module in (CHECKOUT / "tests/support").glob("[!_]*.py"):
            archive.write(module, module.relative_to(CHECKOUT))
    data = {"engine.zip": base64.b64encode(packed.getvalue()).decode()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "scripted-engine"}, "binaryData": data}


def service(hub, *, name="smol", model=None, engine=None, pod_labels=None, pod=None, **sections):
    mount = {"name": "scripted", "mountPath": "/scripted"}
    mounted = {
        "containers": [{"name": "engine", "volumeMounts": [mount]}],
        "volumes": [{"name": "scripted", "configMap": {"name": "scripted-engine"}}],
    }
    scripted = {
        "image": runtime_image.NAME,
        "version": "0.32.0",
        "env": [{"name": "PYTHONPATH", "value": "/scripted/engine.zip"}],
        "resources": SMALL,
    }
    return manifest(
        name,
        model={"uri": f"hf://{MODELS[0]}", "endpoint": hub.endpoint} | (model or {}),
        engine=scripted | (engine or {}),
        podTemplate={"spec": mounted | (pod or {})} | ({"metadata": {"labels": pod_labels}} if pod_labels else {}),
        **sections,
    )
