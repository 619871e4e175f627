"""Gets a row its result, and decides whether that is a success."""

import hashlib
from dataclasses import replace

import msgspec
from msgspec import Raw, Struct, structs

from textgen_cli.batch.replies import PATHS
from textgen_cli.batch.rows import Ask, Exchange, Result
from textgen_cli.batch.sender import Sender
from textgen_cli.batch.settings import TOKEN_LIMITS, Settings
from textgen_cli.console import UserError
from textgen_cli.endpoint import explain

CUT = "cut"
_PROMPT_FIELDS = ("prompt", "messages", "input", "instructions")
_REFUSED_UNDER_A_CONSTRAINT = "include_stop_str_in_output"
_REMEMBERED_SETTINGS = 1024


class _Error(Struct):
    code: str | None = None
    param: str | None = None
    message: str = ""


class _Refusal(Struct):
    error: _Error


class Answerer:
    def __init__(self, sender: Sender, settings: Settings, *, several_choices: bool) -> None:
        """`several_choices` says that the output has room for them."""
        self._sender = sender
        self._settings = settings
        self._several_choices = several_choices
        self._constrained: dict[bytes, bool] = {}

    async def answer(self, row: Ask) -> Result:
        ask = self._settings.applied_to(row)
        if isinstance(ask, Result):
            return ask
        if not self._several_choices and _asks_for_several(ask):
            return Result.bad_row("this row asks for several choices, which only --format openai has room for")
        exchange = await self._sender.send(ask)
        result = await self._judged(ask, exchange) if exchange.status == 200 else self._refused(ask, exchange)
        return structs.replace(result, exchange=exchange)

    async def _judged(self, ask: Ask, exchange: Exchange) -> Result:
        try:
            result = PATHS[ask.path](exchange.body)
        except msgspec.DecodeError as error:
            return Result(error=f"the reply cannot be read: {error}", cause="unreadable_reply")
        if result.finish_reason == "length" and await self._is_constrained(ask):
            message = f"{CUT}: the answer was not finished after {result.completion_tokens:,} tokens"
            return structs.replace(result, error=message, cause=CUT)
        if self._settings.scores and result.scores is None:
            cause = "--scores: the service sent none. It needs a list of choices, and textgen 0.2 or later"
            if not ask.own_settings:
                raise UserError(cause)
            return structs.replace(result, error=cause, cause="no_scores")
        return result

    def _refused(self, ask: Ask, exchange: Exchange) -> Result:
        """A flag that the service refuses would fail every row, so it ends the run."""
        error = _error_in(exchange)
        flag = self._settings.flag_for(error.param)
        if flag and exchange.status == 400 and error.code != "context_length_exceeded" and not ask.own_settings:
            raise UserError(f"the service refuses {flag}: {error.message}")
        return Result(error=explain(exchange.status, exchange.body), cause=error.code or f"http_{exchange.status}")

    async def _is_constrained(self, ask: Ask) -> bool:
        """A constraint may come from a preset or the service's defaults, and a reply does not say so.

        The API refuses certain fields under a constraint, so the request is sent again with one, for a single token.
        """
        if self._settings.constraint:
            return True
        body = {name: value for name, value in ask.body.items() if name not in TOKEN_LIMITS}
        settings = {name: value for name, value in body.items() if name not in _PROMPT_FIELDS}
        key = hashlib.sha256(msgspec.json.encode(settings)).digest()
        if key in self._constrained:
            return self._constrained[key]
        probe = replace(ask, body=body | {"max_tokens": 1, _REFUSED_UNDER_A_CONSTRAINT: True})
        error = _error_in(await self._sender.send(probe))
        constrained = (error.code, error.param) == ("unsupported_parameter", _REFUSED_UNDER_A_CONSTRAINT)
        if len(self._constrained) < _REMEMBERED_SETTINGS:
            self._constrained[key] = constrained
        return constrained


def _asks_for_several(ask: Ask) -> bool:
    if not ask.own_settings:
        return False
    count, prompt = (msgspec.json.encode(ask.body.get(name)) for name in ("n", "prompt"))
    prompts = msgspec.json.decode(prompt, type=list[Raw]) if prompt.startswith(b"[") else []
    return count not in (b"1", b"null") or (len(prompts) > 1 and not bytes(prompts[0]).isdigit())


def _error_in(exchange: Exchange) -> _Error:
    try:
        return msgspec.json.decode(exchange.body, type=_Refusal).error
    except msgspec.DecodeError:
        return _Error()
