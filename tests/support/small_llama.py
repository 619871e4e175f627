"""The tensors of a one-layer Llama, and the files in which such a model comes."""

import collections
import io
import json
import math
import pickle
import random
import zipfile

from textgen_runtime.tensor_files import ckpt, safetensors

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 20,
}
NAMES = {  # Transformers', MindFormers', shape
    "model.embed_tokens.weight": ("model.tok_embeddings.embedding_weight", (20, 8)),
    "model.layers.0.input_layernorm.weight": ("model.layers.0.attention_norm.weight", (8,)),
    "model.layers.0.post_attention_layernorm.weight": ("model.layers.0.ffn_norm.weight", (8,)),
    "model.layers.0.self_attn.q_proj.weight": ("model.layers.0.attention.wq.weight", (8, 8)),
    "model.layers.0.self_attn.k_proj.weight": ("model.layers.0.attention.wk.weight", (4, 8)),
    "model.layers.0.self_attn.v_proj.weight": ("model.layers.0.attention.wv.weight", (4, 8)),
    "model.layers.0.self_attn.o_proj.weight": ("model.layers.0.attention.wo.weight", (8, 8)),
    "model.layers.0.mlp.gate_proj.weight": ("model.layers.0.feed_forward.w1.weight", (12, 8)),
    "model.layers.0.mlp.down_proj.weight": ("model.layers.0.feed_forward.w2.weight", (8, 12)),
    "model.layers.0.mlp.up_proj.weight": ("model.layers.0.feed_forward.w3.weight", (12, 8)),
    "model.norm.weight": ("model.norm_out.weight", (8,)),
    "lm_head.weight": ("lm_head.weight", (20, 8)),
}
TENSORS = {name: (shape, random.Random(name).randbytes(2 * math.prod(shape))) for name, (_, shape) in NAMES.items()}
CONVERTED = {NAMES[name][0]: tensor for name, tensor in TENSORS.items()}


def header(shapes, dtype="BF16"):
    entries, end = {}, 0
    for name, shape in shapes.items():
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    return len(text := json.dumps(entries).encode()).to_bytes(8, "little") + text


def as_safetensors(tensors, dtype="BF16"):
    shapes = {name: shape for name, (shape, _) in tensors.items()}
    return header(shapes, dtype) + b"".join(data for _, data in tensors.values())


def as_bin(tensors, pickled=None):
    """As torch.save writes it. tests/real reads files that it really wrote."""

    def part(value):
        return pickle.dumps(value, 2)[2:-1]

    entries = b""
    for key, (name, (shape, _)) in enumerate(tensors.items()):
        storage = b"(" + part("storage") + b"ctorch\nBFloat16Storage\n" + part(str(key)) + part("cpu") + part(0) + b"tQ"
        view = part(0) + part(shape) + part((*shape[1:], 1)) + part(False)
        entries += part(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"tRs"
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", pickled or b"\x80\x02" + part(collections.OrderedDict()) + entries + b".")
        for key, (_, data) in enumerate(tensors.values()):
            archive.writestr(f"model/data/{key}", data)
    return packed.getvalue()


def sharded(write, stem, suffix):
    names = {name: f"{stem}-0000{1 + at % 2}-of-00002.{suffix}" for at, name in enumerate(TENSORS)}
    shards = {file: write({name: TENSORS[name] for name in names if names[name] == file}) for file in names.values()}
    return {"model.safetensors": None, f"{stem}.{suffix}.index.json": {"weight_map": names}, **shards}


def read(path):
    tensors = (ckpt if path.suffix == ".ckpt" else safetensors).read(path)
    assert {tensor.dtype.name for tensor in tensors.values()} == {"bfloat16"}
    return {name: (tensor.shape, b"".join(tensor.blocks())) for name, tensor in tensors.items()}
