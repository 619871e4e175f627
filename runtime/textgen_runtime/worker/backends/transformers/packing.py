"""Linear layers on CPU, with their weights laid out once for oneDNN.

PyTorch's usual kernel lays a weight matrix out anew at every call, which costs more than multiplying a batch of a few
rows by it. These are the operators that `torch.compile` uses instead; calling them directly needs no compiler.
"""

from functools import partial

import torch

_USUAL_ROWS = 8  # a hint for the layout; any number works


def pack(model: torch.nn.Module) -> None:
    """Leaves the model as it is where this build of PyTorch or this CPU lacks the operators."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            try:
                packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
                _linear(packed, layer.bias, layer.weight.new_zeros((1, layer.in_features)))
            except (AttributeError, RuntimeError):
                return
            del layer.weight  # or the model would take twice the memory
            layer.weight, layer.forward = packed, partial(_linear, packed, layer.bias)


def unpack(model: torch.nn.Module) -> None:
    """For a model that uses some layer's weight other than by calling the layer."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight.is_mkldnn:
            layer.weight = torch.nn.Parameter(layer.weight.to_dense(), requires_grad=False)
            del layer.forward


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, rows: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
