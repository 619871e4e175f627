"""One attempt at a choice: what the engine says, gathered into an unchecked Choice."""

from dataclasses import dataclass, field
from functools import partial
from io import StringIO

from textgen_runtime.constraints.service import Constraints
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine import wire
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.generation import loops
from textgen_runtime.server.generation.contract import call_id
from textgen_runtime.server.generation.job import Job
from textgen_runtime.server.generation.stops import StopScanner
from textgen_runtime.server.reply import Choice, Listener, Logprobs, Usage
from textgen_runtime.server.request import Function, ToolCall

_MAX_CHARACTERS = 16 * 2**20  # far past any context: only an engine that has gone wrong gets here


@dataclass(slots=True)
class _CallSoFar:
    id: str | None = None
    name: str | None = None
    arguments: StringIO = field(default_factory=StringIO)

    def finished(self) -> ToolCall:
        return ToolCall(self.id or call_id(), Function(self.name or "", self.arguments.getvalue() or "{}"))


class Draft:
    def __init__(self, job: Job, call: EngineCall, index: int) -> None:
        self._job = job
        self._call = call
        self._index = index
        self._text = StringIO()  # `+=` on an attribute would copy the whole reply for each token
        self._reasoning = StringIO()
        self._characters = 0
        self._calls: dict[int, _CallSoFar] = {}
        self._logprobs: Logprobs | None = None
        self._finish: str | None = None
        self._usage: wire.EngineUsage | None = None
        self._direct = True  # the listener gets the text as it comes, and not through a filter
        self._filtered: list[str] = []
        self._held = ""  # what may be the beginning of a control token

    @property
    def sent(self) -> str:
        """The text that the listener has been given."""
        return self._text.getvalue() if self._direct else "".join(self._filtered)

    async def write(self, engine: Engine, checker: Constraints, listener: Listener | None) -> Choice:
        scanner = None
        if self._job.stops and (constraint := self._job.contract.constraint):

            async def accepts(text: str) -> bool:
                return await checker.check(constraint, text) is None

            scanner = StopScanner(self._job.stops, accepts)
        if listener or scanner or self._call.settings.stop_on_loop:
            await self._follow(engine, listener, scanner)
        else:
            self._take(await engine.generate(self._call), None)
        return self._choice()

    async def _follow(self, engine: Engine, listener: Listener | None, scanner: StopScanner | None) -> None:
        stop_on_loop = bool(self._call.settings.stop_on_loop)
        text_filter = scanner.streamable if scanner else self._job.contract.text_filter()
        self._direct = text_filter is None
        # The usual stream holds nothing back and runs to its end, so it can be passed on without waking this task.
        relay = partial(self._relay, listener) if listener and self._direct and not stop_on_loop else None
        async with engine.stream(self._call, running_usage=stop_on_loop or scanner is not None) as stream:
            while (chunks := await stream.read(relay)) is not None:
                for chunk in chunks:
                    piece = self._take(chunk, listener)
                    if scanner and (answer := await scanner.answer(piece, self._text.getvalue)) is not None:
                        self._text, self._finish = StringIO(answer), "stop"
                        return
                    if stop_on_loop and not self._finish and loops.is_looping(self._ending()):
                        self._finish = "length"
                        return
                    if listener and text_filter and (shown := text_filter(piece)):
                        self._filtered.append(shown)
                        listener.piece(self._index, shown, "", None)
                if listener and listener.flush():
                    await listener.cleared()

    def _relay(self, listener: Listener, chunks: list[wire.Chunk]) -> bool:
        for chunk in chunks:
            self._take(chunk, listener)
        return not listener.flush()

    def _take(self, chunk: wire.Chunk, listener: Listener | None) -> str:
        """Returns what the chunk adds to the text."""
        if chunk.usage:
            self._usage = chunk.usage
        if not chunk.choices:
            return ""
        choice = chunk.choices[0]
        if said := choice.delta or choice.message:
            text, reasoning = said.content or "", said.reasoning or said.reasoning_content or ""
            if said.tool_calls:
                self._take_calls(said.tool_calls)
        else:
            text, reasoning = choice.text or "", ""
        if tokens := self._job.unskipped:
            text, self._held = tokens.remove(self._held + text)
            if choice.finish_reason:
                text, self._held = text + self._held, ""
            reasoning = "".join(tokens.remove(reasoning))
        self._characters += self._text.write(text)
        if reasoning:
            self._characters += self._reasoning.write(reasoning)
        if self._characters > _MAX_CHARACTERS:
            raise ApiError("engine_error", "the engine's reply has no end")
        if choice.finish_reason:
            self._finish = choice.finish_reason
        if listener is None:
            if choice.logprobs:
                self._take_logprobs(choice.logprobs)
        elif (shown := text if self._direct else "") or reasoning or choice.logprobs:
            listener.piece(self._index, shown, reasoning, choice.logprobs)
        return text

    def _take_calls(self, parts: list[wire.CallPart]) -> None:
        for position, part in enumerate(parts):
            call = self._calls.setdefault(position if part.index is None else part.index, _CallSoFar())
            call.id = call.id or part.id
            if part.function:
                call.name = call.name or part.function.name
                self._characters += call.arguments.write(part.function.arguments or "")

    def _take_logprobs(self, more: Logprobs) -> None:
        if self._logprobs is None:
            self._logprobs = more
            return
        for name, entries in more.items():
            if entries:
                self._logprobs[name] = so_far = self._logprobs.get(name) or []
                so_far += entries

    def _ending(self) -> str:
        """Of the text, or of the reasoning while there is no text."""
        written = self._text if self._text.tell() else self._reasoning
        written.seek(max(0, written.tell() - loops.WINDOW))
        return written.read()

    def _choice(self) -> Choice:
        finish = wire.finish_reason(self._finish)
        usage = self._usage.usage() if self._usage else Usage()
        if finish == "tool_calls" and self._at_limit(usage):
            finish = "length"  # engines report any reply with a call as complete, even one that they cut
        calls = [call.finished() for call in self._calls.values()]
        return Choice(self._text.getvalue(), finish, usage, self._reasoning.getvalue(), calls, self._logprobs)

    def _at_limit(self, usage: Usage) -> bool:
        limit, context = self._call.settings.max_tokens, self._job.context_length
        return bool(
            (limit and usage.completion_tokens >= limit)
            or (context and usage.prompt_tokens + usage.completion_tokens >= context)
        )
