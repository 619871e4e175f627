"""One attempt at a choice: what the engine says, gathered into an unchecked Choice."""

from dataclasses import dataclass, field
from functools import partial
from io import StringIO

from textgen_runtime.constraints.service import Constraints
from textgen_runtime.http.errors import ApiError
from textgen_runtime.server.engine import wire
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.client import Engine
from textgen_runtime.server.generation import echo, loops
from textgen_runtime.server.generation.call_reader import CallReader
from textgen_runtime.server.generation.contract import (
    DescribedCalls,
    NamedCall,
    ParsedCalls,
    RequiredCalls,
    TextFilter,
    call_id,
)
from textgen_runtime.server.generation.job import Job
from textgen_runtime.server.generation.shortening import Holdback
from textgen_runtime.server.generation.space import DoubtfulSpace
from textgen_runtime.server.generation.stops import StopScanner
from textgen_runtime.server.reply import Choice, Listener, Logprobs, Usage
from textgen_runtime.server.request import Conversation, Function, ToolCall

_MAX_CHARACTERS = 16 * 2**20  # far past any context: only an engine that has gone wrong gets here
_CHARACTERS_TO_A_TOKEN = 4
_MAX_BLANK = 64


@dataclass(slots=True)
class _CallSoFar:
    id: str | None = None
    name: str | None = None
    arguments: StringIO = field(default_factory=StringIO)

    def finished(self) -> ToolCall:
        return ToolCall(self.id or call_id(), Function(self.name or "", self.arguments.getvalue() or "{}"))


def estimate(call: EngineCall, pieces: int = 0) -> Usage:
    """Returns about the usage of a call that ended before the engine counted its tokens."""
    prompt = call.prompt
    if isinstance(prompt, list):
        return Usage(len(prompt), pieces)
    size = sum(len(each.content) for each in prompt.messages) if isinstance(prompt, Conversation) else len(prompt)
    return Usage(size // _CHARACTERS_TO_A_TOKEN, pieces)


class Draft:
    def __init__(self, job: Job, call: EngineCall, index: int, checker: Constraints) -> None:
        self._job = job
        self._call = call
        self._index = index
        self._checker = checker
        self._text = StringIO()  # `+=` on an attribute would copy the whole reply for each token
        self._reasoning = StringIO()
        self._characters = 0
        self._calls: dict[int, _CallSoFar] = {}
        self._reader = CallReader(job.contract.arguments) if isinstance(job.contract, DescribedCalls) else None
        self._blank = "" if isinstance(job.contract, ParsedCalls) else None  # white space that may only precede a call
        self._logprobs: Logprobs | None = None
        self._stop: str | None = None
        self._pieces = 0
        self._finish: str | None = None
        self._usage: Usage | None = None
        self._direct = True  # the listener gets the text as it comes, and not through a filter
        self._filtered: list[str] = []
        self._held = ""  # what may be the beginning of a control token
        self._may_drop_space = job.spaced
        self._doubtful: DoubtfulSpace | None = None  # a space was dropped that the answer may turn out to need
        self._passed = 0  # characters of the text that have gone on to the filter
        self.spoke = False
        """Whether the listener has been given anything."""
        self.looped = False
        """Whether it was ended for repeating itself."""

    @property
    def passed(self) -> int:
        """How much of the text can no longer be taken back."""
        return self._passed if self._filtered else 0

    @property
    def sent(self) -> str:
        """The text that the listener has been given."""
        return self._text.getvalue() if self._direct else "".join(self._filtered)

    def spent(self) -> Usage:
        """What the engine has worked on, whether or not the attempt came to an end."""
        return self._usage or estimate(self._call, self._pieces)

    @property
    def begun(self) -> bool:
        """Whether the engine has sent any of the reply."""
        return self._pieces > 0

    async def write(self, engine: Engine, listener: Listener | None) -> Choice:
        stops = self._job.stops
        scanner = stops and StopScanner(stops, self._may_end, len(await echo.text(engine, self._call)))
        if listener or scanner or self._call.settings.stop_on_loop:
            await self._follow(engine, listener, scanner)
        else:
            piece = self._take(await engine.generate(self._call), None)
            if self._doubtful:
                await self._certain(piece)
        return self._choice()

    async def _may_end(self, text: str) -> bool:
        constraint, stops = self._job.contract.constraint, self._job.stops
        if stops and self.spent().completion_tokens < stops.after_tokens:
            return False
        return constraint is None or await self._checker.check(constraint, text) is None

    async def _certain(self, piece: str) -> str:
        """What this piece makes known of the answer: nothing while its first space is in doubt, and then all so far."""
        if self._doubtful is None:
            return piece
        text = self._text.getvalue()
        needed = await self._doubtful.is_needed(text, self._finish)
        if needed is None:
            return ""
        self._doubtful, self._text = None, StringIO()
        self._text.write(text := f" {text}" if needed else text)
        return text

    async def _follow(self, engine: Engine, listener: Listener | None, scanner: StopScanner | None) -> None:
        stop_on_loop = bool(self._call.settings.stop_on_loop)
        text_filter = scanner.streamable if scanner else self._job.contract.text_filter()
        holdback = self._holdback() if listener else None
        self._direct = not (text_filter or holdback or self._space_may_be_needed())
        # The usual stream holds nothing back and runs to its end, so it can be passed on without waking this task.
        relay = partial(self._relay, listener) if listener and self._direct and not stop_on_loop else None
        running_usage = bool(self._job.running_usage or stop_on_loop or scanner or holdback)
        async with engine.stream(self._call, running_usage=running_usage) as stream:
            while (chunks := await stream.read(relay)) is not None:
                for chunk in chunks:
                    piece = await self._certain(self._take(chunk, listener))
                    if scanner and (stopped := await scanner.answer(piece, self._text.getvalue)):
                        self._text, self._finish, self._stop = StringIO(stopped.answer), "stop", stopped.stop
                        return
                    if stop_on_loop and not self._finish and loops.is_looping(self._ending()):
                        self._finish, self.looped = "length", True
                        await self._certain("")
                        return
                    if listener and not (self._direct or holdback):
                        self._pass_on(piece, text_filter, listener)
                if listener and holdback and holdback.due and self._usage and not self._finish:
                    released = await holdback.release(self._text.getvalue(), self._usage)
                    self._pass_on(released, text_filter, listener)
                if listener and listener.flush():
                    await listener.cleared()

    def _holdback(self) -> Holdback | None:
        contract, constraint = self._job.contract, self._job.contract.constraint
        if not (self._job.finishes_at_limit and constraint) or isinstance(contract, NamedCall | RequiredCalls):
            return None  # of a forced call, nothing is streamed before its check
        return Holdback(self._checker, constraint, self._call, self._job.context_length)

    def _space_may_be_needed(self) -> bool:
        return bool(self._job.spaced and self._call.lowered and self._call.lowered.may_begin_with_space)

    def _pass_on(self, piece: str, text_filter: TextFilter | None, listener: Listener) -> None:
        self._passed += len(piece)
        if shown := text_filter(piece) if text_filter else piece:
            self._filtered.append(shown)
            self.spoke = True
            listener.piece(self._index, shown, "", None)

    def _relay(self, listener: Listener, chunks: list[wire.Chunk]) -> bool:
        for chunk in chunks:
            self._take(chunk, listener)
        return not listener.flush()

    def _take(self, chunk: wire.Chunk, listener: Listener | None) -> str:
        """Returns what the chunk adds to the text."""
        if chunk.usage:
            self._usage = chunk.usage.usage()
            if listener and self._job.running_usage:
                listener.count(self._index, self._usage)
        if not chunk.choices:
            return ""
        self._pieces += 1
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
        self._characters += len(text)
        if self._reader:
            text = self._reader.text(text, last=bool(choice.finish_reason))
        if self._blank is not None:
            text = self._unless_blank(self._blank + text, last=bool(choice.finish_reason))
        if self._may_drop_space and text:
            text = self._without_space(text)
        self._text.write(text)
        if reasoning:
            self._characters += self._reasoning.write(reasoning)
        if self._characters > _MAX_CHARACTERS:
            raise ApiError("engine_error", "the engine's reply has no end")
        if choice.finish_reason:
            self._finish, self._stop = choice.finish_reason, choice.stop
        if listener is None:
            if choice.logprobs:
                self._take_logprobs(choice.logprobs)
        elif (shown := text if self._direct else "") or reasoning or choice.logprobs:
            self.spoke = True
            listener.piece(self._index, shown, reasoning, choice.logprobs)
        return text

    def _unless_blank(self, text: str, *, last: bool) -> str:
        """Streamed, white space before a call would rule out another attempt, and a stop string would end there."""
        if text.strip() or len(text) > _MAX_BLANK or (last and not self._calls):
            self._blank = None
            return text
        self._blank = text
        return ""

    def _without_space(self, first_piece: str) -> str:
        self._may_drop_space = False
        if first_piece[0] == " " and self._space_may_be_needed() and (constraint := self._job.contract.constraint):
            self._doubtful = DoubtfulSpace(self._checker, constraint)
        return first_piece.removeprefix(" ")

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
        usage = self._usage or Usage()
        if finish == "tool_calls" and self._at_limit(usage):
            finish = "length"  # engines report any reply with a call as complete, even one that they cut
        calls = list(map(_CallSoFar.finished, self._calls.values()))
        if self._reader:
            calls = [ToolCall(call_id(), function) for function in self._reader.calls()]
        text, reasoning = self._text.getvalue(), self._reasoning.getvalue()
        return Choice(text, finish, usage, reasoning, calls, self._logprobs, stop=self._stop)

    def _at_limit(self, usage: Usage) -> bool:
        limit, context = self._call.settings.max_tokens, self._job.context_length
        return bool(
            (limit and usage.completion_tokens >= limit)
            or (context and usage.prompt_tokens + usage.completion_tokens >= context)
        )
