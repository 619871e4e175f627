"""A small model in each form that a registry may hold it."""

import random
import shutil

import pytest

from testbed.registry import PASSWORD
from tests.support.oci import basic
from textgen_runtime.weights import WeightsError

with_a_registry = [
    pytest.mark.skipif(not shutil.which("apt-get"), reason="the registry is Debian's or Ubuntu's package"),
    pytest.mark.timeout(600),  # The first test may install the registry.
]

WEIGHTS = random.Random(3).randbytes(2**20)
MODEL = {
    "model.safetensors": WEIGHTS,
    "config.json": b'{"model_type": "llama"}',
    "tokenizer_config.json": b'{"chat_template": "x"}',
    "additional_chat_templates/tools.jinja": b"x",
    "empty.txt": b"",
}
IN_MODELS = {f"models/{name}": content for name, content in MODEL.items()}
BASE = {"bin/sh": "busybox", "bin/busybox": b"\x7fELF", "etc/config.json": b"[]"}


def failure_of(step):
    with pytest.raises(WeightsError) as raised:
        step()
    assert PASSWORD not in str(raised.value)
    assert basic() not in str(raised.value)
    return raised.value.failure


FORMS = {
    "ModelPack, raw": lambda to: to.modelpack(MODEL | {"README.md": b"#"}, "raw"),
    "ModelPack, tar": lambda to: to.modelpack(MODEL, "tar"),
    "ModelPack, zstd": lambda to: to.modelpack(MODEL, "tar+zstd"),
    "modelcar": lambda to: to.image(BASE, IN_MODELS | {"models/README.md": b"#"}),
    "modelcar, plain": lambda to: to.image(
        BASE, {f"./{name}": data for name, data in IN_MODELS.items()}, packing="tar"
    ),
    "modelcar, in a folder": lambda to: to.image({f"/models/tiny/{name}": data for name, data in MODEL.items()}),
}
