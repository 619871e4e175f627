"""The model's chat template, rendered as Transformers renders it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from textgen_runtime.models.templating import template_environment
from textgen_runtime.worker.backend import StartError
from textgen_runtime.worker.text.folder import Folder, TokenizerConfig, read_json


class TemplateError(ValueError):
    """The conversation cannot be rendered. The message is for the caller."""


class ChatTemplate:
    def __init__(self, folder: Folder, override: Path | None, tokens: Mapping[str, str]) -> None:
        environment = template_environment()
        self._tokens = tokens
        try:
            self._templates = {name: environment.from_string(text) for name, text in _sources(folder, override).items()}
        except (jinja2.TemplateSyntaxError, OSError, UnicodeDecodeError) as problem:
            raise StartError(f"the chat template cannot be read ({problem}): mend model.chatTemplate") from None

    def render(self, messages: Sequence[Mapping[str, object]], variables: Mapping[str, object]) -> str:
        template = (variables.get("tools") and self._templates.get("tool_use")) or self._templates.get("default")
        if not isinstance(template, jinja2.Template):
            # The front knows a base model by these words, which are vLLM's.
            raise TemplateError("you must provide a chat template, as this model has none")
        try:
            return template.render({**self._tokens, **variables, "messages": messages})
        except Exception as problem:  # a template is a program, and the caller's values can fail it in any way
            raise TemplateError(f"the chat template does not take this conversation: {problem}") from None


def _sources(folder: Folder, override: Path | None) -> dict[str, str]:
    if override:
        return {"default": override.read_text(encoding="utf-8")}
    if (own_file := folder.path / "chat_template.jinja").is_file():
        others = {path.stem: path for path in folder.path.glob("additional_chat_templates/*.jinja")}
        return {name: path.read_text(encoding="utf-8") for name, path in {**others, "default": own_file}.items()}
    found = (
        folder.tokenizer.chat_template or read_json(folder.path / "chat_template.json", TokenizerConfig).chat_template
    )
    return {"default": found} if isinstance(found, str) else {each.name: each.template for each in found or ()}
