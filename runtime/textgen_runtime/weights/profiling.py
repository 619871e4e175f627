"""Reads the files from which a model's profile comes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from textgen_runtime.models.config import ModelConfig
from textgen_runtime.models.formats import Formats, formats_of, mistral_formats
from textgen_runtime.models.profile import Profile
from textgen_runtime.models.samples import Samples
from textgen_runtime.models.settings_file import SettingsFile
from textgen_runtime.models.tasks import other_work, tasks_of
from textgen_runtime.weights.files import ModelFile
from textgen_runtime.weights.reading import Reader
from textgen_runtime.weights.selection import MISTRAL_TOKENIZER, MODULE_SETTINGS, TEMPLATES_FOLDER, Selection
from textgen_runtime.weights.template_process import samples_of

_TOKENIZER = re.compile(r"tokenizer\.json|vocab\.(json|txt)|[^/]+\.(model|tiktoken)|tokenization_\w+\.py")
_OUR_TASKS = "textgen serves models that generate, embed or rerank text"
_ENDLESS = "its chat template does not finish a short conversation: set model.chatTemplate to a sound one"


@dataclass(frozen=True)
class ModelFiles:
    listing: Mapping[str, ModelFile]
    reader: Reader

    def document(self, name: str) -> Mapping[str, object]:
        """Empty if the model has no such file."""
        return self.reader.document(self.listing[name]) if name in self.listing else {}

    def templates(self) -> dict[str, str]:
        """Returns the chat templates by name, from where Transformers looks for them."""
        if "chat_template.jinja" in self.listing:
            paths = {"default": "chat_template.jinja", "tool_use": f"{TEMPLATES_FOLDER}/tool_use.jinja"}
            files = {name: self.listing[path] for name, path in paths.items() if path in self.listing}
            return {name: self.reader.whole(file).decode(errors="replace") for name, file in files.items()}
        stated = (self.document(name).get("chat_template") for name in ("chat_template.json", "tokenizer_config.json"))
        found = next(filter(None, stated), None)
        by_name = found if isinstance(found, dict) else {"default": found}
        named = found if isinstance(found, list) else [{"name": name, "template": by_name[name]} for name in by_name]
        pairs = ((each.word("name"), each.values.get("template")) for each in map(SettingsFile, named))
        return {name: text for name, text in pairs if name and isinstance(text, str)}


def profile_of(files: ModelFiles, chosen: Selection, config: ModelConfig, templates: Mapping[str, str]) -> Profile:
    modules = [file.path for file in chosen.others if MODULE_SETTINGS.fullmatch(file.path)]
    pooling = next((_pooling(files.document(path)) for path in modules if "Pooling" in path), None)
    tasks = tasks_of(config, pools=pooling is not None, chats=bool(templates))
    mistral = next((name for name in sorted(files.listing, reverse=True) if MISTRAL_TOKENIZER.fullmatch(name)), None)
    has_tokenizer = any(map(_TOKENIZER.fullmatch, files.listing))
    has_both = mistral or any(name.startswith("consolidated") for name in files.listing)
    if has_tokenizer and not chosen.is_mistrals:
        mistral = None

    formats: Formats | None = Formats()
    if "generate" in tasks:
        formats = _of_mistral(files, mistral) if mistral else _of_templates(templates, config.model_type)
    unservable = _ENDLESS if formats is None else None
    if work := other_work(config):
        unservable = f"{work}: {_OUR_TASKS}"
    return Profile(
        tasks=tasks,
        unservable=unservable,
        images=config.takes_images,
        tool_formats=formats.tools if formats else (),
        reasoning_formats=formats.reasoning if formats else (),
        pooling=pooling,
        projects=any("Dense" in path for path in modules),
        tokenizer="mistral" if mistral else "transformers" if has_tokenizer else "none",
        layout="mistral" if chosen.is_mistrals else "both" if has_both else "transformers",
    )


def _of_templates(templates: Mapping[str, str], model_type: str | None) -> Formats | None:
    chat = templates.get("default", "")
    with_tools = templates.get("tool_use", chat)
    samples = samples_of(chat, with_tools) if with_tools else Samples()
    return None if samples is None else formats_of(chat + with_tools, samples, model_type)


def _of_mistral(files: ModelFiles, tokenizer: str) -> Formats:
    is_tekken = tokenizer.endswith(".json")
    tekken = SettingsFile(files.document(tokenizer) if is_tekken else {})
    version = re.search(r"v(\d{1,3})", tekken.section("config").word("version") or tokenizer)
    thinks = any(SettingsFile(token).word("token_str") == "[THINK]" for token in tekken.items("special_tokens"))
    return mistral_formats(int(version[1]) if version else 1, is_tekken=is_tekken, thinks=thinks)


def _pooling(document: Mapping[str, object]) -> str:
    """Sentence Transformers once had a switch for each mode, such as pooling_mode_mean_tokens."""
    switches = (
        re.fullmatch(r"pooling_mode_(\w{1,32}?)(_tokens?)?", name) for name, on in document.items() if on is True
    )
    modes = [switch[1] for switch in switches if switch]
    return SettingsFile(document).word("pooling_mode") or "+".join(modes[:3]) or "mean"
