"""The model that the tests serve: the smallest with a chat template that every engine loads."""

from pathlib import Path

from testbed import cache

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"

_FILES = (
    "config.json",
    "generation_config.json",
    "merges.txt",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
)


def folder() -> Path:
    """A folder that holds the model's files and nothing else, downloaded on first use."""
    return cache.built("model", [REPO, *_FILES], _download) / "files"


def _download(target: Path) -> None:
    from huggingface_hub import hf_hub_download

    (target / "files").mkdir()
    for name in _FILES:
        path = hf_hub_download(REPO, name, local_dir=target / "download")
        Path(path).rename(target / "files" / name)
