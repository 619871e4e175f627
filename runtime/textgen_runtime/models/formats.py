"""How a model writes tool calls and reasoning, told from what its chat template renders.

A format is named for the family that brought it in, and any model that writes so has it. A reasoning parser that waits
for a `</think>` which never comes swallows every answer, so reasoning counts only where the template shows it.
"""

import re
from enum import StrEnum, auto
from typing import NamedTuple

from textgen_runtime.models.samples import ARGUMENT, FUNCTION, THOUGHT, Samples


class ToolFormat(StrEnum):
    APERTUS = auto()
    BEAM = auto()
    COHERE4 = auto()
    DEEPSEEK_V3 = auto()
    DEEPSEEK_V31 = auto()
    DEEPSEEK_V32 = auto()
    DEEPSEEK_V32_EXP = auto()
    """V3.2's architecture under V3.1's template. One engine goes by the first, and the other by the second."""
    DEEPSEEK_V4 = auto()
    DEEPSEEK_V41 = auto()
    FUNCTION_GEMMA = auto()
    GEMMA4 = auto()
    GIGACHAT3 = auto()
    GIGACHAT35 = auto()
    GIGACHAT4 = auto()
    GLM45 = auto()
    GLM47 = auto()
    GPT_OSS = auto()
    """Harmony, in OpenAI's own vocabulary."""
    GRANITE3 = auto()
    HARMONY = auto()
    HERMES = auto()
    HUNYUAN = auto()
    INKLING = auto()
    INKLING2 = auto()
    INTERNLM = auto()
    K2_HORIZON = auto()
    KIMI_K2 = auto()
    KIMI_K3 = auto()
    LFM2 = auto()
    LING3 = auto()
    LLAMA3 = auto()
    LONGCAT = auto()
    MINICPM5 = auto()
    MINIMAX_M2 = auto()
    MINIMAX_M3 = auto()
    MISTRAL = auto()
    MISTRAL_GRAMMAR = auto()
    """Mistral's, through its own tokenizer from version 11, which comes with a grammar for every reply."""
    MISTRAL_UNSPACED = auto()
    """Mistral's list of calls with no space before it, as a Tekken vocabulary writes it."""
    MUSE = auto()
    OLMO3 = auto()
    POOLSIDE = auto()
    PYTHONIC = auto()
    QWEN = auto()
    """Hermes', with a line break after the tag."""
    QWEN_XML = auto()
    SEED = auto()
    SPARK = auto()
    STEP3 = auto()
    STEP35 = auto()


class ReasoningFormat(StrEnum):
    THINKS_ALWAYS = auto()
    """The template opens `<think>`, whatever it is told."""
    THINKS_BY_DEFAULT = auto()
    THINKS_ON_REQUEST = auto()
    MAY_THINK = auto()
    """The template writes past thoughts in `<think>`, and models that never think come with the same one."""
    APERTUS = auto()
    BEAM = auto()
    COHERE4 = auto()
    DEEPSEEK_V4 = auto()
    DEEPSEEK_V41 = auto()
    GEMMA4 = auto()
    GIGACHAT4 = auto()
    GLM45 = auto()
    GPT_OSS = auto()
    HARMONY = auto()
    HUNYUAN = auto()
    INKLING = auto()
    K2_HORIZON = auto()
    KIMI_K2 = auto()
    KIMI_K3 = auto()
    LING3 = auto()
    MINIMAX_M2 = auto()
    MINIMAX_M3 = auto()
    MISTRAL = auto()
    MISTRAL_GRAMMAR = auto()
    MUSE = auto()
    NEMOTRON2 = auto()
    NEMOTRON3 = auto()
    OLMO3 = auto()
    POOLSIDE = auto()
    QWEN3_THINKING = auto()
    SEED = auto()
    STEP35 = auto()


class Formats(NamedTuple):
    """Each has the most exact format first, and then those that an engine which lacks it can read it as."""

    tools: tuple[ToolFormat, ...] = ()
    reasoning: tuple[ReasoningFormat, ...] = ()


_T, _R = ToolFormat, ReasoningFormat
_ARG_TAGS = rf"<tool_call>{FUNCTION}\s*<arg_key>"
_XML = rf"<tool_call>\s*<function={FUNCTION}>"
_JSON = rf'\{{\s*"name":\s*"{FUNCTION}",\s*'


class _Sign(NamedTuple):
    formats: tuple[ToolFormat, ...]
    call: str
    """A pattern in a rendered call."""
    source: str = ""
    """Text that the template must hold as well."""


_CALLS = (  # The first match wins.
    _Sign((_T.MINIMAX_M3,), r"\]<\]minimax\[>\[<tool_call>"),
    _Sign((_T.MINIMAX_M2,), "<minimax:tool_call>"),
    _Sign((_T.LING3, _T.GLM45), _ARG_TAGS, "<role>ASSISTANT</role>"),
    _Sign((_T.POOLSIDE, _T.GLM47), _ARG_TAGS, "</assistant>"),
    _Sign((_T.SPARK, _T.GLM47), _ARG_TAGS, "<|Bot|>"),
    _Sign((_T.GLM47,), f"<tool_call>{FUNCTION}<arg_key>"),
    _Sign((_T.GLM45,), _ARG_TAGS),
    _Sign((_T.STEP35, _T.QWEN_XML), _XML, "<|im_start|>tool_response"),
    _Sign((_T.QWEN_XML,), _XML),
    _Sign((_T.QWEN, _T.HERMES), rf'<tool_call>\n{_JSON}"arguments"'),
    _Sign((_T.HERMES,), rf'<tool_call>\s*{_JSON}"arguments"'),
    _Sign((_T.SEED,), "<seed:tool_call>"),
    _Sign((_T.HUNYUAN,), r"<tool_calls(:\w+)?>\s*<tool_call(:\w+)?>"),
    _Sign((_T.DEEPSEEK_V41,), "<｜DSML｜ calls>"),
    _Sign((_T.DEEPSEEK_V4,), "<｜DSML｜tool_calls>"),
    _Sign((_T.DEEPSEEK_V32,), "<｜DSML｜function_calls>"),
    _Sign((_T.DEEPSEEK_V31,), f"<｜tool▁call▁begin｜>{FUNCTION}<｜tool▁sep｜>"),
    _Sign((_T.DEEPSEEK_V3,), "<｜tool▁call▁begin｜>function<｜tool▁sep｜>"),
    _Sign((_T.STEP3,), "<steptml:invoke"),
    _Sign((_T.MISTRAL_UNSPACED,), r"\[TOOL_CALLS\]\["),
    _Sign((_T.MISTRAL,), r"\[TOOL_CALLS\]"),
    # Harmony's parsers lose a call with anything else after <|constrain|>, even a space.
    _Sign((_T.HARMONY,), rf"to=functions\.{FUNCTION}(?![^{{]{{0,80}}<\|constrain\|>(?!json))", "<|channel|>"),
    _Sign((_T.MUSE,), "<atem:function_calls>"),
    _Sign((_T.GEMMA4,), r"<\|tool_call>call:"),
    _Sign((_T.FUNCTION_GEMMA,), "<start_function_call>"),
    _Sign((_T.KIMI_K3,), r"<\|open\|>call tool="),
    _Sign((_T.INKLING,), r"<\|content_invoke_tool_json\|>"),
    _Sign((_T.COHERE4,), r"<\|START_ACTION\|>", "<|START_TEXT|>"),
    _Sign((_T.APERTUS,), r"<\|tools_prefix\|>"),
    _Sign((_T.GIGACHAT35,), "<｜GCML｜tool_calls>"),
    _Sign((_T.GIGACHAT3,), r"function call<\|role_sep\|>|<\|function_call\|>"),
    _Sign((_T.LONGCAT,), "<longcat_tool_call>"),
    _Sign((_T.MINICPM5,), f'<function name="{FUNCTION}">'),
    _Sign((_T.OLMO3,), rf"<function_calls>{FUNCTION}\("),
    _Sign((_T.LFM2,), r"<\|tool_call_start\|>"),
    _Sign((_T.PYTHONIC,), rf"\[{FUNCTION}\({ARGUMENT}="),
    _Sign((_T.LLAMA3,), f'{_JSON}"parameters"', "<|eot_id|>"),
)
# For a template that renders no past call, or none in the sandbox: texts that its source holds together.
_SOURCES = {
    ("<|tool_calls_section_begin|>",): _T.KIMI_K2,
    ("<ifm|tool_call>",): _T.K2_HORIZON,
    ("<|action_start|>", "<|plugin|>"): _T.INTERNLM,
    ("<|tool_list_start|>",): _T.LFM2,
    ("List of tools: [", "<|im_start|>"): _T.LFM2,
    ("<|start_of_role|>", "<|tool_call|>"): _T.GRANITE3,
    ("<tool_call>", "<function=", "<parameter="): _T.QWEN_XML,
    ("<tool_call>", "arguments", "tools"): _T.HERMES,
}
# Reasoning with marks of its own, which does no harm where a model leaves it out.
_MARKS = {
    "<|channel>": _R.GEMMA4,
    "<|channel|>analysis": _R.HARMONY,
    "<seed:think>": _R.SEED,
    "<mm:think>": _R.MINIMAX_M3,
    "<ifm|think>": _R.K2_HORIZON,
    "[THINK]": _R.MISTRAL,
    "<|inner_prefix|>": _R.APERTUS,
    "<|content_thinking|>": _R.INKLING,
    "assistant to=self": _R.MUSE,
}
_GOES_WITH = {_T.KIMI_K3: _R.KIMI_K3, _T.HUNYUAN: _R.HUNYUAN, _T.COHERE4: _R.COHERE4}
# A family's own way with <think>, by its tool calls and by when it thinks.
_FAMILIES = {
    (_T.DEEPSEEK_V41, _R.THINKS_BY_DEFAULT): _R.DEEPSEEK_V41,
    (_T.GLM45, _R.THINKS_BY_DEFAULT): _R.GLM45,
    (_T.GLM47, _R.THINKS_BY_DEFAULT): _R.GLM45,
    (_T.GLM47, _R.THINKS_ALWAYS): _R.GLM45,
    (_T.KIMI_K2, _R.THINKS_BY_DEFAULT): _R.KIMI_K2,
    (_T.KIMI_K2, _R.THINKS_ALWAYS): _R.KIMI_K2,
    (_T.LING3, _R.THINKS_BY_DEFAULT): _R.LING3,
    (_T.MINIMAX_M2, _R.THINKS_ALWAYS): _R.MINIMAX_M2,
    (_T.POOLSIDE, _R.THINKS_ON_REQUEST): _R.POOLSIDE,
    (_T.QWEN, _R.THINKS_ALWAYS): _R.QWEN3_THINKING,
    (_T.STEP35, _R.THINKS_ALWAYS): _R.STEP35,
}
# The engines have code for these models' prompts or replies, which they pick by the type. Most come with no template.
_IN_THE_ENGINES = {
    "beam": Formats((_T.BEAM,), (_R.BEAM,)),
    "deepseek_v32": Formats((_T.DEEPSEEK_V32,), (_R.THINKS_ON_REQUEST,)),
    "deepseek_ref": Formats((_T.DEEPSEEK_V4,), (_R.DEEPSEEK_V4,)),
    "deepseek_v4": Formats((_T.DEEPSEEK_V4,), (_R.DEEPSEEK_V4,)),
    "deepseek_v41": Formats((_T.DEEPSEEK_V41,), (_R.DEEPSEEK_V41,)),
    "gigachat4": Formats((_T.GIGACHAT4,), (_R.GIGACHAT4,)),
    "gpt_oss": Formats((_T.GPT_OSS, _T.HARMONY), (_R.GPT_OSS, _R.HARMONY)),
    **dict.fromkeys(("inkling_model", "inkling_mm_model"), Formats((_T.INKLING,), (_R.INKLING,))),
    **dict.fromkeys(("inkling2", "inkling2_loop"), Formats((_T.INKLING2, _T.INKLING), (_R.INKLING,))),
    "kimi_k3": Formats((_T.KIMI_K3,), (_R.KIMI_K3,)),
}
_DISTILLED_WITHOUT_TOOLS = ("llama", "qwen2")
_FIRST_WITH_GRAMMAR = 11


def formats_of(source: str, samples: Samples, model_type: str | None) -> Formats:
    """`source` is the template itself."""
    tools = _tools(source, samples)
    if model_type == "deepseek_v32" and tools == (_T.DEEPSEEK_V31,):
        return Formats((_T.DEEPSEEK_V32_EXP, *tools), (_R.THINKS_ON_REQUEST,))
    if model_type in _IN_THE_ENGINES:
        return _IN_THE_ENGINES[model_type]
    if tools == (_T.HARMONY,) and "OpenAI" in source:
        return _IN_THE_ENGINES["gpt_oss"]
    if "<｜Assistant｜>" in source and "</think>" in source and tools in ((), (_T.DEEPSEEK_V3,)):
        # R1 and its distillations think whether or not their template opens the thought. V3's has no </think>.
        when = _when_it_thinks(samples) or (_R.MAY_THINK if "</think>" in samples.opening else _R.THINKS_ALWAYS)
        return Formats(() if model_type in _DISTILLED_WITHOUT_TOOLS else tools, (when,))
    return Formats(tools, _reasoning(source, samples, tools[0] if tools else None))


def mistral_formats(version: int, *, is_tekken: bool, thinks: bool) -> Formats:
    """For Mistral's own tokenizer, which has no template. `thinks` is whether it has the tokens for that."""
    if version >= _FIRST_WITH_GRAMMAR:
        return Formats((_T.MISTRAL_GRAMMAR,), (_R.MISTRAL_GRAMMAR,) if thinks else ())
    calls = _T.MISTRAL_UNSPACED if is_tekken else _T.MISTRAL
    return Formats((calls,) if version > 1 else ())


def _tools(source: str, samples: Samples) -> tuple[ToolFormat, ...]:
    for sign in _CALLS:
        if sign.source in source and re.search(sign.call, samples.call):
            return sign.formats
    found = next((kind for texts, kind in _SOURCES.items() if all(text in source for text in texts)), None)
    is_unknown = FUNCTION in samples.call and found in (_T.HERMES, _T.QWEN_XML)  # It rendered one, in another way.
    return (found,) if found and not is_unknown else ()


def _reasoning(source: str, samples: Samples, tools: ToolFormat | None) -> tuple[ReasoningFormat, ...]:
    if tools in _GOES_WITH:
        return (_GOES_WITH[tools],)
    if marked := next((kind for mark, kind in _MARKS.items() if mark in source or mark in samples.thought), None):
        return (marked,)
    when = _when_it_thinks(samples)
    if when is None:
        return _unprompted_reasoning(source, samples, tools)
    # To these two, <think> is several tokens, which the usual parsers do not find.
    if "<functions>" in source and tools in (None, _T.OLMO3):
        return (_R.OLMO3, when)
    if "<TOOLCALL>" in source:
        return (_R.NEMOTRON2,)
    if when is _R.THINKS_BY_DEFAULT and "truncate_history_thinking" in source:
        return (_R.NEMOTRON3, when)
    family = _FAMILIES.get((tools, when)) if tools else None
    return (family, when) if family else (when,)


def _unprompted_reasoning(source: str, samples: Samples, tools: ToolFormat | None) -> tuple[ReasoningFormat, ...]:
    """For a template whose prompts neither open a thought nor close one."""
    if tools is _T.KIMI_K2 and "<think>" in source:  # Of Kimi's templates, only those of thinking models have the tags.
        return (_R.KIMI_K2,)
    # A Qwen that thinks shows it in its prompts, and one that does not may still write past thoughts.
    writes_thoughts = re.search(rf"<think>\s*{THOUGHT}\s*</think>", samples.thought)
    return (_R.MAY_THINK,) if writes_thoughts and tools is not _T.QWEN else ()


def _when_it_thinks(samples: Samples) -> ReasoningFormat | None:
    def opens(text: str) -> bool:
        return text.rstrip().endswith("<think>")

    def closes(text: str) -> bool:
        return text.rstrip().endswith("</think>")

    default, on, off = samples.opening, samples.opening_to_think, samples.opening_not_to_think
    if opens(default):
        return _R.THINKS_ALWAYS if opens(off) else _R.THINKS_BY_DEFAULT
    if default != on and (opens(on) or closes(default)):
        return _R.THINKS_ON_REQUEST
    return _R.THINKS_BY_DEFAULT if closes(off) and not closes(default) else None
