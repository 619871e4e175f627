"""How a warmup fails."""

from textgen_runtime.http.errors import ApiError
from textgen_runtime.protocol.pod import Problem
from textgen_runtime.server.engine.wire import InternalEngineError
from textgen_runtime.server.request import Settings


class WarmupError(Exception):
    """The summary is fit for a log. The detail follows it in the status, and may quote the engine or a reply."""

    def __init__(self, reason: str, summary: str, detail: str = "") -> None:
        self.summary = summary
        self.detail = detail
        self.problem = Problem(reason=reason, message=summary + detail)


class BadSettings(WarmupError):
    """A failure that waiting will not mend."""


class EngineFault(WarmupError):
    """A 500 from the engine, which does not say whether the request was to blame."""


def failure(reason: str, summary: str, error: ApiError, settings: Settings) -> WarmupError:
    detail = f": {redacted(error.message, settings)}"
    if error.status in (400, 422):
        return BadSettings(reason, summary, detail)
    return (EngineFault if isinstance(error, InternalEngineError) else WarmupError)(reason, summary, detail)


def redacted(text: str, settings: Settings) -> str:
    return text.replace(settings.system_prompt, "<systemPrompt>") if settings.system_prompt else text
