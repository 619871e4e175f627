"""A raw prompt that comes back with its logprobs, which is how an evaluation scores a text."""

from msgspec import Raw, structs

from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.reply import Choice
from textgen_runtime.server.request import ONE_TOKEN, Conversation


def with_prompt_logprobs(extras: dict[str, Raw]) -> dict[str, Raw]:
    """SGLang leaves out the prompt's logprobs unless it is asked for at least one alternative."""
    return {**extras, "logprobs": Raw(b"1")} if "echo" in extras and extras.get("logprobs") == Raw(b"0") else extras


async def text(engine: Engine, call: EngineCall) -> str:
    """Returns what the engine will put before its reply."""
    if "echo" not in call.extras or isinstance(call.prompt, Conversation):
        return ""
    return call.prompt if isinstance(call.prompt, str) else await engine.detokenize(call.prompt)


async def alone(engine: Engine, call: EngineCall) -> Choice:
    """Answers `max_tokens: 0`. SGLang refuses that, so every engine is asked for one token, which is left out."""
    chunk = await engine.generate(structs.replace(call, settings=ONE_TOKEN))
    if not (chunk.usage and chunk.choices):
        raise ApiError("engine_error", "the engine did not echo the prompt")
    usage = structs.replace(chunk.usage.usage(), completion_tokens=0)
    logprobs = chunk.choices[0].logprobs
    of_prompt = logprobs and {name: entries and entries[: usage.prompt_tokens] for name, entries in logprobs.items()}
    return Choice(await text(engine, call), "length", usage, logprobs=of_prompt)
