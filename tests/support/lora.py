"""An adapter as the operator pins it."""

from textgen_runtime.models.lora import Lora
from textgen_runtime.protocol.adapters import PinnedAdapter
from textgen_runtime.protocol.weights import ModelRequest, WeightsFormat


def pin(name, commit="c1"):
    request = ModelRequest(uri=f"hf://org/{name}", format=WeightsFormat.LORA)
    return PinnedAdapter(name=name, key="k", request=request, commit=commit, lora=Lora(rank=8))
