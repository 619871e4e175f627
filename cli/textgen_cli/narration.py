"""Tells the person who ran `textgen serve` how the model stands, and what the front logs."""

import json
import shlex
from collections.abc import Mapping

from textgen_cli.console import UserError
from textgen_runtime.protocol.pod import ServerConfig, State
from textgen_runtime.server import log
from textgen_runtime.server.front import Front


async def narrate(front: Front, config: ServerConfig, url: str, *, keyed: bool) -> None:
    """Says each change of state. Raises if the model fails before it was ever ready, as nobody watches a status."""
    was_ready = False
    while True:
        status = front.status()
        if status.rejection and status.config_digest is None:
            raise UserError(status.rejection)
        if status.problem and not was_ready:
            raise UserError(status.problem.message)
        if status.problem:
            log.say(f"Not ready: {status.problem.message}")
        elif status.state is State.WARMING:
            log.say("Warming up.")
        elif status.state is State.READY:
            log.say(f"Ready: {config.served_name} at {url}/v1" + ("" if was_ready else f"\n\n  {_curl(url, keyed)}\n"))
            was_ready = True
        await front.lifecycle.changed()


def in_words(message: str, fields: Mapping[str, object]) -> str | None:
    """The front's log, for a terminal that also shows the progress."""
    if message == "request":
        line = "{status} {route}: {code}, {completion_tokens} tokens in {duration_ms} ms".format_map(fields)
        return f"{line}, for {fields['key']}" if fields["key"] else line
    if message == "config loaded":
        return "Presets, defaults and limits are loaded."
    if message in ("state", "keys loaded"):  # `narrate` tells the one, and the other never changes here
        return None
    return f"{message.capitalize()}: {', '.join(f'{name} {value}' for name, value in fields.items() if value)}"


def _curl(url: str, keyed: bool) -> str:
    body = json.dumps({"prompt": "Is the sea salty?", "guided_choice": ["yes", "no"]})
    key = ' -H "Authorization: Bearer $KEY"' if keyed else ""
    return f"curl {url}/v1/text-generation{key} -d {shlex.quote(body)}"
