# mypy: disable-error-code="import-not-found, no-any-return"
"""The one kernel for which SGLang has no PyTorch form: the noise behind seeded sampling.

The sampler needs 32 well-mixed bits for each (seed, position, token), and the same bits every time.
These come from SplitMix64 rather than MurmurHash, so a seed repeats here but draws other tokens
than it would on a GPU.
"""

import numpy as np
import torch


def _mix(values: np.ndarray) -> np.ndarray:
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def _noise(seeds: torch.Tensor, positions: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    seed, position, token = (each.numpy().astype(np.uint64) for each in (seeds, positions, tokens))
    per_request = _mix(_mix(seed) ^ position)
    bits = _mix(np.bitwise_xor.outer(per_request, token))
    return torch.from_numpy((bits >> np.uint64(32)).astype(np.uint32))


torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", _noise, mutates_args=())
