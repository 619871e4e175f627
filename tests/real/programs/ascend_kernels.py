"""Lets the Ascend path run on a CPU, in PyNative mode: each kernel that only Ascend has becomes plain NumPy.

All else is what runs on the device: MindFormers' own attention cells and cache, and our shapes, tables and slots.
"""

from types import SimpleNamespace

import numpy as np

DEVICE_BYTES = 4 * 2**30


def install():
    import mindspore
    from mindspore import Tensor, ops

    def rms_norm(self, x, weight):
        x = x.asnumpy()
        return Tensor(x / np.sqrt((x * x).mean(-1, keepdims=True) + self.epsilon) * weight.asnumpy()), None

    def rotate(self, query, key, cos, sin, lengths):
        cos, sin = cos.asnumpy()[:, None], sin.asnumpy()[:, None]

        def rotated(tensor):
            heads = tensor.asnumpy().reshape(len(cos), -1, cos.shape[-1])
            first, second = np.split(heads, 2, axis=-1)
            return Tensor((heads * cos + np.concatenate([-second, first], -1) * sin).reshape(tensor.shape))

        return rotated(query), rotated(key)

    def cache(self, key, value, key_cache, value_cache, slots):
        for new, pool in ((key, key_cache), (value, value_cache)):
            blocks = pool.asnumpy().copy()
            blocks.reshape(-1, *pool.shape[2:])[slots.asnumpy()] = new.asnumpy().reshape(-1, *pool.shape[2:])
            pool.assign_value(Tensor(blocks))
        return key

    def attend(self, query, key_cache, value_cache, tables, lengths, *_):
        keys, values, shared = key_cache.asnumpy(), value_cache.asnumpy(), self.head_num // self.kv_head_num
        queries = query.asnumpy().reshape(len(tables), self.head_num, -1)
        mixed = []
        for heads, table, length in zip(queries, tables.asnumpy(), lengths.asnumpy(), strict=True):
            block, offset = np.divmod(np.arange(length), keys.shape[1])
            key, value = (pool[table[block], offset].repeat(shared, axis=1) for pool in (keys, values))
            scores = np.einsum("hd,thd->ht", heads, key) * self.scale_value
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            mixed.append(np.einsum("ht,thd->hd", weights / weights.sum(-1, keepdims=True), value))
        return Tensor(np.reshape(mixed, query.shape), query.dtype)

    kernels = ops.auto_generate
    kernels.RmsNorm.__call__ = rms_norm
    kernels.ApplyRotaryPosEmb.__call__ = rotate
    kernels.ReshapeAndCache.__call__ = cache
    kernels.PagedAttention.__call__ = attend
    mindspore.hal.get_device_properties = lambda _: SimpleNamespace(total_memory=DEVICE_BYTES)
