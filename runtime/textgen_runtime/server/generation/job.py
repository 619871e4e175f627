"""A request with its preset applied and its constraint lowered: all that can be refused without the engine."""

from msgspec import Raw, Struct, structs

from textgen_runtime.constraints.service import Constraints
from textgen_runtime.constraints.types import Busy, ConstraintError, Kind, Lowered
from textgen_runtime.http.errors import ApiError, overloaded
from textgen_runtime.server.engine.call import EngineCall
from textgen_runtime.server.engine.control_tokens import ControlTokens
from textgen_runtime.server.engine.model import Model
from textgen_runtime.server.generation import options, prompt
from textgen_runtime.server.generation.contract import Contract, ParsedCalls, contract_for
from textgen_runtime.server.record import Record
from textgen_runtime.server.request import Conversation, Request, Settings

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
    stops: list[str] | None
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


async def prepare(
    request: Request, preset: Settings, defaults: Settings, model: Model, constraints: Constraints, record: Record
) -> Job:
    settings = request.settings.over(preset).over(defaults)
    if settings.no_repeat_ngram_size and not model.bans_ngrams:
        cause = "no_repeat_ngram_size is not supported: this engine cannot honour it"
        remedy = "use repetition_penalty or stop_on_loop"
        raise ApiError("unsupported_parameter", f"{cause}; {remedy}", "no_repeat_ngram_size")
    if settings.do_sample is False:
        settings = _greedy(settings, record)
    settings = settings.over(model.sampling)
    if settings.max_tokens is None and settings.max_length is None and request.default_max_tokens:
        settings = structs.replace(settings, max_tokens=request.default_max_tokens)

    contract, lowered, answer = await _lower(request, settings, constraints)
    parsed = isinstance(contract, ParsedCalls)
    scored = options.scored_choices(request, settings, contract.constraint)
    finishes = options.finishes_at_limit(request, settings, contract.constraint)
    if scored:
        settings = structs.replace(settings, enable_thinking=False)
    one_token = settings.max_tokens == 1 and not scored  # then a space could be the whole reply
    spaced = lowered is not None and settings.allow_leading_space is not False and not one_token
    if lowered and spaced:
        lowered = lowered.after_optional_space()

    stops, breaking = None, _BREAK_CONSTRAINTS.intersection(request.extras)
    if contract.constraint:
        record.constraint = contract.constraint.kind
        if breaking:
            name = min(breaking)
            raise ApiError(
                "unsupported_parameter", f"{name} cannot be combined with a constraint or a forced tool", name
            )
        if model.awaits_thinking and not scored:
            for each in request.prompts:
                prompt.require_thinking_ended(each)
        if settings.stop:
            stops = settings.stop if contract.constraint.kind in (Kind.REGEX, Kind.GRAMMAR) else None
            settings = structs.replace(settings, stop=None)
    elif parsed and settings.stop and not breaking:  # an engine would also stop inside a call's arguments
        stops, settings = settings.stop, structs.replace(settings, stop=None)

    fields = prompt.template_fields(request, settings, model, with_tools=parsed)
    extras = {**request.extras, "tool_choice": Raw(b'"auto"')} if parsed else request.extras
    note = (
        prompt.tools_note(contract.instruction, request.tools.offered)
        if contract.instruction and request.tools
        else None
    )
    prompts = [
        prompt.conversation(each, settings, note, model)
        if isinstance(each, Conversation)
        else prompt.raw(each, preset, model)
        for each in request.prompts
    ]
    calls = [EngineCall(each, settings, lowered, fields, extras) for each in prompts]
    return Job(
        calls=calls,
        contract=contract,
        stops=stops,
        context_length=model.context_length,
        unskipped=model.control_tokens if parsed else None,
        descriptions=[options.description_for(each, settings, contract, answer, record) for each in prompts],
        spaced=spaced,
        scored=scored,
        finishes_at_limit=finishes,
    )


def _greedy(settings: Settings, record: Record) -> Settings:
    if moot := [name for name in ("temperature", "top_p", "top_k", "min_p") if getattr(settings, name)]:
        record.notify(f"do_sample is false, which overrides {', '.join(moot)}")
    return structs.replace(settings, temperature=0.0)


async def _lower(
    request: Request, settings: Settings, constraints: Constraints
) -> tuple[Contract, Lowered | None, Lowered | None]:
    """The contract, what the engine decodes under, and the constraint on an answer that is not a call."""
    field = request.constraint_field or "preset"
    try:
        answer = await constraints.lower(settings.constraint) if settings.constraint else None
        field = "tools" if request.tools else field
        contract = contract_for(settings.constraint, request.tools)
        lowered = [await constraints.lower(each) for each in contract.to_parse()]
    except Busy as error:
        raise overloaded(f"{field}: {error}") from None
    except ConstraintError as error:
        raise ApiError("invalid_constraint", f"{field}: {error}", field) from None
    return contract, lowered[0] if contract.constraint else None, answer
