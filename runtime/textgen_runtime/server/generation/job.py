"""A request with its preset applied and its constraint lowered: all that can be refused without the engine."""

from typing import NamedTuple

from msgspec import Raw, Struct, structs

from textgen_runtime.constraints.service import Constraints
from textgen_runtime.constraints.types import Busy, ConstraintError, Kind, Lowered
from textgen_runtime.http.errors import ApiError, overloaded
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.control_tokens import ControlTokens
from textgen_runtime.server.engine.messages import AS_GIVEN, Layout
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.engine.template import NOTHING, Takes
from textgen_runtime.server.generation import echo, history, options, prompt, tools
from textgen_runtime.server.generation.contract import Contract, DescribedCalls, ParsedCalls, contract_for
from textgen_runtime.server.generation.stops import Stops
from textgen_runtime.server.record import Record
from textgen_runtime.server.request import Conversation, Request, Settings, ToolSpec

# With these, what the engine returns is not the whole of what it decoded under the constraint, or is more than that.
_BREAK_CONSTRAINTS = frozenset(
    {
        "continue_final_message",
        "echo",
        "ignore_eos",
        "include_stop_str_in_output",
        "min_tokens",
        "no_stop_trim",
        "stop_regex",
        "use_beam_search",
    }
)


class Job(Struct, frozen=True):
    calls: list[EngineCall]
    """One for each prompt."""
    contract: Contract
    stops: Stops | None
    """The stop strings that are applied here rather than by the engine."""
    context_length: int | None
    unskipped: ControlTokens | None
    """Control tokens that the engine would leave in the text: it keeps them all for its tool parser."""
    descriptions: list[str | None]
    """For each call, what its prompt is to be told of the constraint, if there is room."""
    spaced: bool
    """Whether the model may write a space before its answer."""
    scored: list[str] | None
    """The choices, where the answer is picked by their scores."""
    finishes_at_limit: bool
    clamps_limit: bool
    """Whether the token limit is cut to what the context has left, rather than refused."""
    running_usage: bool


class _Terms(NamedTuple):
    contract: Contract
    lowered: Lowered | None
    """What the engine decodes under."""
    answer: Lowered | None
    """The constraint on an answer that is not a call."""
    tools: list[ToolSpec]


_FREE_TEXT = _Terms(Contract(None), None, None, [])


async def prepare(
    request: Request, preset: Settings, defaults: Settings, model: Model, constraints: Constraints, record: Record
) -> Job:
    settings = _layered(request, preset, defaults, model, record)
    contract, lowered, answer, offered = await _lower(request, settings, model, constraints, record)
    scored = options.scored_choices(request, settings, contract.constraint, record)
    finishes = options.finishes_at_limit(request, settings, contract.constraint, record)
    if scored:
        settings = structs.replace(settings, enable_thinking=False)
    one_token = settings.max_tokens == 1 and not scored  # then a space could be the whole reply
    spaced = contract.constraint is not None and settings.allow_leading_space is not False and not one_token
    if lowered and spaced:
        lowered = lowered.after_optional_space()

    if contract.constraint:
        record.constraint = contract.constraint.kind
        if breaking := _BREAK_CONSTRAINTS.intersection(request.extras):
            name = min(breaking)
            raise ApiError(
                "unsupported_parameter", f"{name} cannot be combined with a constraint or a forced tool", name
            )
        if model.awaits_thinking and not scored:
            for each in request.prompts:
                prompt.require_thinking_ended(each)
    settings, stops = _share_stops(settings, contract, request.extras, model)

    engine_parses = type(contract) is ParsedCalls
    fields = prompt.template_fields(request, settings, model, offered if engine_parses else [], record)
    extras = echo.with_prompt_logprobs(request.extras)
    if engine_parses:
        extras = {**extras, "tool_choice": Raw(b'"auto"')}
    note = prompt.tools_note(contract, offered)
    calls = []
    for each in request.prompts:
        if isinstance(each, Conversation):
            layout = _layout(each, contract, model)
            conversation = await prompt.conversation(each, settings, note, model)
            calls.append(EngineCall(conversation, settings, lowered, fields, extras, layout))
        else:
            calls.append(EngineCall(prompt.raw(each, preset, model), settings, lowered, fields, extras))
    return Job(
        calls=calls,
        contract=contract,
        stops=stops,
        context_length=model.context_length,
        unskipped=model.control_tokens if engine_parses else None,
        descriptions=[
            options.description_for(call.prompt, request.purpose, settings, contract, answer, record) for call in calls
        ],
        spaced=spaced,
        scored=scored,
        finishes_at_limit=finishes,
        clamps_limit=_clamps_limit(request, settings, model),
        running_usage=request.running_usage,
    )


def _layered(request: Request, preset: Settings, defaults: Settings, model: Model, record: Record) -> Settings:
    settings = request.settings.over(preset).over(defaults)
    if settings.no_repeat_ngram_size and not model.bans_ngrams:
        cause = "no_repeat_ngram_size is not supported: this engine cannot honour it"
        remedy = "use repetition_penalty or stop_on_loop"
        raise ApiError("unsupported_parameter", f"{cause}; {remedy}", "no_repeat_ngram_size")
    if settings.do_sample is False:
        settings = _greedy(settings, record)
    settings = settings.over(model.sampling)
    if settings.enable_thinking is None and prompt.declines_thinking(request.prompts[0], settings):
        settings = structs.replace(settings, enable_thinking=False)
    if settings.max_tokens is None and settings.max_length is None and request.default_max_tokens:
        settings = structs.replace(settings, max_tokens=request.default_max_tokens)
    return settings


def _greedy(settings: Settings, record: Record) -> Settings:
    if moot := [name for name in ("temperature", "top_p", "top_k", "min_p") if getattr(settings, name)]:
        record.notify(f"do_sample is false, which overrides {', '.join(moot)}")
    return structs.replace(settings, temperature=0.0)


def _clamps_limit(request: Request, settings: Settings, model: Model) -> bool:
    """A preset's or default limit that no prompt leaves room for is a mistake, which warmup is to report."""
    if not (settings.max_tokens and model.context_length):
        return False
    if request.settings.max_tokens:
        return request.clamps_limit
    return settings.max_tokens < model.context_length or settings.max_tokens == request.default_max_tokens


def _share_stops(
    settings: Settings, contract: Contract, extras: dict[str, Raw], model: Model
) -> tuple[Settings, Stops | None]:
    """Returns the settings with the stop strings that the engine applies, and those that the front does."""
    if not settings.stop:
        return settings, None
    if contract.constraint:
        stops = Stops(settings.stop) if contract.constraint.kind in (Kind.REGEX, Kind.GRAMMAR) else None
        return structs.replace(settings, stop=None), stops
    # An engine would also stop inside a call's arguments.
    if len(settings.stop) <= model.most_stops and not isinstance(contract, ParsedCalls):
        return settings, None
    ours = [stop for stop in settings.stop if "".join(model.control_tokens.remove(stop)) == stop]
    unseen_here = [stop for stop in settings.stop if stop not in ours]  # a reply's control tokens are removed
    kept = "include_stop_str_in_output" in extras or "no_stop_trim" in extras
    least = bytes(extras.get("min_tokens", b"0"))
    stops = Stops(ours, kept, int(least) if least.isdigit() and len(least) < 10 else 0) if ours else None
    return structs.replace(settings, stop=unseen_here[: model.most_stops] or None), stops


def _layout(conversation: Conversation, contract: Contract, model: Model) -> Layout:
    """Past calls are the template's to show, unless it cannot, or the model would imitate them where it must not."""
    needed = history.needs(conversation.messages)
    if needed is NOTHING:
        return AS_GIVEN if Takes.SYSTEM in model.template else Layout(system=False)
    if type(contract) is not ParsedCalls:
        needed |= Takes.CALLS_WITHOUT_TOOLS
    shows_calls = needed in model.template and not isinstance(contract, DescribedCalls)
    system = Takes.SYSTEM_BEFORE_RESULT if shows_calls else Takes.SYSTEM
    return Layout(system=system in model.template, calls=shows_calls)


def _engine_parses(request: Request, model: Model) -> bool:
    if not (request.tools and model.parses_calls and Takes.CALLS in model.template):
        return False
    conversations = [each for each in request.prompts if isinstance(each, Conversation)]
    return all(history.needs(each.messages) in model.template for each in conversations)


async def _lower(
    request: Request, settings: Settings, model: Model, constraints: Constraints, record: Record
) -> _Terms:
    if settings.constraint is None and request.tools is None:
        return _FREE_TEXT
    field = request.constraint_field or "preset"
    try:
        answer = await constraints.lower(settings.constraint) if settings.constraint else None
        if request.tools is None:
            return _Terms(Contract(settings.constraint), answer, answer, [])
        field = "tools"
        shown, checked = await tools.usable(request.tools, constraints, record)
        contract = contract_for(settings.constraint, checked, engine_parses=_engine_parses(request, model))
        lowered = await constraints.lower(contract.constraint) if contract.constraint else None
        if isinstance(contract, DescribedCalls) and _BREAK_CONSTRAINTS.isdisjoint(request.extras):
            lowered = await tools.guide(contract.guide, constraints)
    except Busy as error:
        raise overloaded(f"{field}: {error}") from None
    except ConstraintError as error:
        raise ApiError("invalid_constraint", f"{field}: {error}", field) from None
    return _Terms(contract, lowered, answer, shown)
