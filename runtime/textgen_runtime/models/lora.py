"""What a LoRA adapter is, from its adapter_config.json and the shapes of its tensors, and whether it suits a model."""

import re
from collections.abc import Callable, Mapping

from pydantic import Field

from textgen_runtime.models.profile import Dimensions, Value

Shapes = Mapping[str, tuple[int, ...]]

LARGEST_RANK = 512

_MERGE = "merge it into its base model, and serve that"
# Settings of peft that some engine would refuse or, worse, ignore. Each has what it means.
_UNSUPPORTED: Mapping[str, tuple[Callable[[object], object], str]] = {
    "peft_type": (lambda value: value not in (None, "LORA"), "is not LORA"),
    "use_dora": (bool, "makes it DoRA"),
    "modules_to_save": (bool, "replaces whole modules"),
    "trainable_token_indices": (bool, "changes the embeddings of single tokens"),
    "bias": (lambda value: value not in (None, "none"), "changes the model's biases"),
    "lora_bias": (bool, "gives it biases"),
    "alpha_pattern": (bool, "scales each module differently"),
    "rank_pattern": (bool, "gives each module another rank"),
    "layer_replication": (bool, "adds layers"),
    "alora_invocation_tokens": (bool, "makes it an activated LoRA"),
    # These move a part of the model, or LoftQ its rounding error, into the adapter: an engine would count it twice.
    "init_lora_weights": (
        lambda value: str(value).lower().startswith(("pissa", "olora", "corda", "astra", "lora_ga", "loftq")),
        "changes the model's own weights",
    ),
}
_MATRIX = re.compile(r"(?:base_model\.model\.)?(?P<module>.+)\.lora_(?:embedding_)?(?P<side>[AB])(\.weight)?")
_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blocks)\.(\d{1,6})\.")
_OTHER_TOWER = re.compile("visual|vision|audio|projector")
_READS_HIDDEN = re.compile(r".*\.(q_proj|qkv_proj|query_key_value|q_a_proj)")
# What a copy, a quantizer or a trainer adds to the name of the same model.
_SAME_MODEL = re.compile(
    r"meta|hf|unsloth|bnb|awq|gptq|marlin|dynamic|quantized|block|gemm"
    r"|(int|fp|bf|nf|nvfp|mxfp)\d+|\d+bit|w\d+a\d+"
)


class LoraError(ValueError):
    """An adapter that cannot be served. The text has the cause, then the remedy."""


class Lora(Value):
    rank: int
    base: str | None = Field(None, max_length=256)
    """The model that it was trained on, if that is named as on a hub."""
    layers: int | None = None
    """How many layers a model must have for it."""
    hidden_size: int | None = None
    rank_stabilized: bool = False
    """It is scaled by the root of its rank."""


def lora_of(config: Mapping[str, object], shapes: Shapes) -> Lora:
    """Raises `LoraError`."""
    for setting, (applies, meaning) in _UNSUPPORTED.items():
        if applies(config.get(setting)):
            raise LoraError(f"{setting} in its adapter_config.json {meaning}, and only plain LoRA is served: {_MERGE}")
    rank, alpha = config.get("r"), config.get("lora_alpha")
    if type(rank) is not int or rank < 1 or not isinstance(alpha, int | float) or "target_modules" not in config:
        raise LoraError("its adapter_config.json lacks r, lora_alpha or target_modules: save it again with peft")
    if rank > LARGEST_RANK:
        raise LoraError(f"its rank is {rank}, and the largest that can be served is {LARGEST_RANK}: {_MERGE}")
    modules = {name: sides for name, sides in adapted(shapes, rank).items() if not _OTHER_TOWER.search(name)}
    base = config.get("base_model_name_or_path")
    return Lora(
        rank=rank,
        base=base if isinstance(base, str) and re.fullmatch(r"\w[-.\w]{0,99}/[-.\w]{1,99}", base) else None,
        layers=max((int(found[1]) + 1 for name in modules if (found := _LAYER.search(name))), default=None),
        hidden_size=next((inputs for name, (_, inputs) in modules.items() if _READS_HIDDEN.fullmatch(name)), None),
        rank_stabilized=bool(config.get("use_rslora")),
    )


def adapted(shapes: Shapes, rank: int) -> dict[str, tuple[int, int]]:
    """Returns each module that the tensors adapt, with the sizes of its output and its input. Raises `LoraError`."""
    pairs: dict[str, dict[str, tuple[int, ...]]] = {}
    for name, shape in shapes.items():
        if matrix := _MATRIX.fullmatch(name):
            pairs.setdefault(matrix["module"], {})[matrix["side"]] = shape
        else:
            raise LoraError(f"its tensor {name[:200]} is no LoRA matrix, and only plain LoRA is served: {_MERGE}")
    if not pairs:
        raise LoraError("it holds no tensors: save it again with peft")
    for module, pair in pairs.items():
        down, up = pair.get("A", ()), pair.get("B", ())
        # Stacked experts share one pair of matrices, with a rank for each.
        if len(down) != 2 or len(up) != 2 or down[0] != up[1] or (down[0] != rank and "experts" not in module):
            cause = f"the matrices of {module[:200]} are {list(down)} and {list(up)}, which is no pair of rank {rank}"
            raise LoraError(f"{cause}: save it again with peft")
    return {module: (pair["B"][0], pair["A"][1]) for module, pair in pairs.items()}


def misfit(lora: Lora, model: Dimensions) -> str | None:
    """Says how the adapter is for a model of another size, as far as the two inspections tell."""
    if lora.hidden_size and model.hidden_size and lora.hidden_size != model.hidden_size:
        return f"it is for a hidden size of {lora.hidden_size}, and the model's is {model.hidden_size}"
    if lora.layers and model.layers and lora.layers > model.layers:
        return f"it is for {lora.layers} layers, and the model has {model.layers}"
    return None


def mismatch(modules: Mapping[str, tuple[int, int]], model: Shapes) -> str | None:
    """Says which of the adapted modules the model's own tensors contradict. A quantized tensor may have any shape."""
    weights = {_within_tower(name): shape for name, shape in model.items()}
    is_packed = any(re.search("qweight|scale|absmax|packed", name) for name in model)
    for module, sides in modules.items():
        shape = weights.get(f"{_within_tower(module)}.weight")
        # An embedding and GPT-2's layers are stored the other way round.
        if shape and not is_packed and shape not in (sides, sides[::-1]):
            return f"it is for a {module[:200]} of shape {list(sides)}, and the model's is {list(shape)}"
    return None


def names_same_model(one: str, other: str) -> bool:
    """Whether two names on a hub stand for one model, or for copies of it."""

    def essence(repository: str) -> str:
        words = re.split("[-_.]", repository.rpartition("/")[2].lower())
        return "".join(word for word in words if not _SAME_MODEL.fullmatch(word))

    return essence(one) == essence(other)


def _within_tower(name: str) -> str:
    """Releases of Transformers nest a language model differently, so a name counts from its layer on."""
    layer = None if _OTHER_TOWER.search(name) else _LAYER.search(name)
    return name[layer.start(1) :] if layer else name
