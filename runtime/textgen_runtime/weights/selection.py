"""Which of a repository's files an engine needs.

Repositories often hold the same weights several times over, so this names what to take, and everything else stays.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError
from textgen_runtime.weights.files import ModelFile


@dataclass(frozen=True)
class _Layout:
    index: str
    single: str
    loose: str
    """Matches weights that have neither the usual name nor an index, as quantizers write them."""


_MISTRAL = _Layout("consolidated.safetensors.index.json", "consolidated.safetensors", r"consolidated[^/]*\.safetensors")
_LAYOUTS = (  # best first
    _Layout("model.safetensors.index.json", "model.safetensors", r"(?!adapter_|consolidated)[^/]+\.safetensors"),
    _Layout("pytorch_model.bin.index.json", "pytorch_model.bin", r"pytorch_model-\d+-of-\d+\.bin"),
    _MISTRAL,
)
MISTRAL_CONFIG = "params.json"
MISTRAL_TOKENIZER = re.compile(r"tekken\.json|tokenizer\.model\.v\w+")
TEMPLATES_FOLDER = "additional_chat_templates"
_SETTINGS = re.compile(
    rf"[^./][^/]*\.(json|txt|jinja|model|tiktoken)|tokenizer\.model\.\w+|{TEMPLATES_FOLDER}/[^/]+\.jinja"
)
MODULES = "modules.json"
"""Sentence Transformers lists there the steps that follow the model, each of which has a folder such as 1_Pooling."""
MODULE_SETTINGS = re.compile(r"\d+_\w+/config\.json")
_MODULE_WEIGHTS = re.compile(r"\d+_\w+/(model\.safetensors|pytorch_model\.bin)")
_NOT_SETTINGS = re.compile(r".*\.index\.json|trainer_state\.json|.*_results\.json")
_CODE = re.compile(r"[^.].*\.py")
_UNUSABLE = {
    r"model_index\.json": "it is a diffusion pipeline: textgen serves models that generate, embed or rerank text",
    r"blobs/\w{40,}|refs/main": "it is a hub cache: add /snapshots/COMMIT to model.uri; refs/main has the commit",
    r"adapter_model\.\w+": "it is a LoRA adapter: name its base model in model.uri, and list it in adapters",
    r".*\.gguf": "its weights are GGUF: use the model that they were made from, or an AWQ or GPTQ copy",
    r"[^/]+\.ckpt": "of the engines only mindformers reads a .ckpt, and only MindSpore's: use a copy in safetensors",
    r"(.*/)?rank_\d+/[^/]+\.ckpt": "its .ckpt is split by rank: merge it into one file beside config.json",
    r".*\.(onnx|h5|msgpack|pth?|ckpt)": "its weights are in another format: use a copy in safetensors",
}


def may_be_needed(name: str) -> bool:
    """Whether `select` could take this file, as far as its name tells."""
    is_weights = name.endswith((".safetensors", ".bin", ".ckpt", ".index.json"))
    return is_weights or _accompanies(name, with_code=True) or bool(MODULE_SETTINGS.fullmatch(name))


def _accompanies(name: str, *, with_code: bool) -> bool:
    """Whether an engine reads this file beside the weights."""
    is_settings = _SETTINGS.fullmatch(name) and not _NOT_SETTINGS.fullmatch(name)
    return bool(is_settings or (with_code and _CODE.fullmatch(name)))


@dataclass(frozen=True)
class Selection:
    weights: list[ModelFile]
    others: list[ModelFile]

    @property
    def is_mistrals(self) -> bool:
        return bool(re.fullmatch(_MISTRAL.loose, self.weights[0].path))


def select(
    listing: Mapping[str, ModelFile],
    shards_of: Callable[[ModelFile], set[str]],
    *,
    with_code: bool,
    checkpoints: Sequence[ModelFile] = (),
) -> Selection:
    """`shards_of` reads an index, and gives the files that it names. One of `checkpoints` beats all other weights."""
    if not listing:
        raise WeightsError(Reason.UNUSABLE_MODEL, "it holds no files: check model.uri and model.revision")
    if len(checkpoints) > 1:
        names = " and ".join(file.path for file in checkpoints[:2])
        raise WeightsError(Reason.UNUSABLE_MODEL, f"it holds both {names}: keep one .ckpt, with the whole model in it")
    found = Selection(list(checkpoints), []) if checkpoints else _weights(listing, shards_of)
    if "config.json" not in listing and not (found.is_mistrals and MISTRAL_CONFIG in listing):
        raise WeightsError(Reason.UNUSABLE_MODEL, "it has no config.json: use a copy in the Transformers layout")
    others = [file for name, file in listing.items() if _accompanies(name, with_code=with_code)]
    return Selection(found.weights, found.others + others + _modules(listing))


def _modules(listing: Mapping[str, ModelFile]) -> list[ModelFile]:
    names = [name for name in listing if MODULE_SETTINGS.fullmatch(name) or _MODULE_WEIGHTS.fullmatch(name)]
    spare = {name.replace("model.safetensors", "pytorch_model.bin") for name in names if name.endswith(".safetensors")}
    return [listing[name] for name in names if name not in spare] if MODULES in listing else []


def _weights(listing: Mapping[str, ModelFile], shards_of: Callable[[ModelFile], set[str]]) -> Selection:
    # Where Mistral gives no tokenizer for Transformers, the weights for Transformers are of no use either.
    only_mistrals = {"tekken.json", MISTRAL_CONFIG} <= listing.keys() and "tokenizer.json" not in listing
    for layout in (_MISTRAL, *_LAYOUTS) if only_mistrals else _LAYOUTS:
        suffix = "." + layout.single.rpartition(".")[2]
        shards = shards_of(listing[layout.index]) if layout.index in listing else set()
        missing = sorted(name for name in shards if name not in listing or not name.endswith(suffix))
        if shards and not missing:
            return Selection([listing[name] for name in sorted(shards)], [listing[layout.index]])
        if layout.single in listing:  # Quantized copies often keep their original's index.
            return Selection([listing[layout.single]], [])
        loose = [file for name, file in listing.items() if re.fullmatch(layout.loose, name)]
        if missing and loose:
            message = f"{layout.index} names {missing[0]!r}, which is not among its weights: use a complete copy"
            raise WeightsError(Reason.UNUSABLE_MODEL, message)
        if loose:
            return Selection(loose, [])
    raise WeightsError(Reason.UNUSABLE_MODEL, f"it has no *.safetensors or pytorch_model.bin; {_hint(listing)}")


def _hint(listing: Mapping[str, ModelFile]) -> str:
    weighty = {name.rpartition("/")[0] for name in listing if re.search(r"/(.*\.safetensors|pytorch_model.*)$", name)}
    folders = sorted(folder for folder in weighty if f"{folder}/config.json" in listing)
    if folders and "model_index.json" not in listing:
        return f"its model is in a subfolder: add {' or '.join(f'/{folder}' for folder in folders[:5])} to model.uri"
    hints = (hint for pattern, hint in _UNUSABLE.items() if any(re.fullmatch(pattern, name) for name in listing))
    return next(hints, "check model.uri and model.revision")
