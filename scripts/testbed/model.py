"""Models to serve. The tests' own is the smallest with a chat template that every engine loads."""

from collections.abc import Sequence
from pathlib import Path

from testbed import cache
from testbed.errors import SetupError

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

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
# Of any other model, the weights, settings, tokenizer and chat template are the top-level files that end so.
_SUFFIXES = (".safetensors", ".json", ".txt", ".model", ".jinja")


def folder(repo: str = REPO) -> Path:
    """A folder that holds a Hugging Face model's files and nothing else, downloaded on first use."""
    if repo == REPO:
        return cache.built("model", [REPO, *_FILES], lambda target: _download(REPO, _FILES, target)) / "files"
    return cache.built("model", [repo, *_SUFFIXES], lambda target: _download(repo, _files_of(repo), target)) / "files"


def _files_of(repo: str) -> list[str]:
    from huggingface_hub import list_repo_files

    try:
        names = [name for name in list_repo_files(repo) if _is_needed(name)]
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot list the files of the model {repo!r}: {error}") from None
    if not any(name.endswith(".safetensors") for name in names):
        raise SetupError(f"the model {repo!r} has no safetensors weights: name one that has")
    return names


def _is_needed(name: str) -> bool:
    return name == "1_Pooling/config.json" or ("/" not in name and name.endswith(_SUFFIXES))


def _download(repo: str, names: Sequence[str], target: Path) -> None:
    from huggingface_hub import hf_hub_download

    (target / "files").mkdir()
    for name in names:
        path = hf_hub_download(repo, name, local_dir=target / "download")
        (target / "files" / name).parent.mkdir(exist_ok=True)
        Path(path).rename(target / "files" / name)
