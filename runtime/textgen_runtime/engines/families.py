"""Model families: models that write tool calls and reasoning in the same way.

config.json's `model_type` names the architecture, but the format comes from training, so some rows also look at the
model's name. A wrong reasoning parser would swallow answers, so a model that matches no row gets no parser.
"""

import re
from enum import Enum, auto


class Family(Enum):
    QWEN = auto()
    QWEN3_HYBRID = auto()
    QWEN3_THINKING = auto()
    QWEN3_CODER = auto()
    R1_DISTILL = auto()
    LLAMA3 = auto()
    MISTRAL = auto()
    GLM45 = auto()
    GPT_OSS = auto()


# model_type, name, family. The first match wins.
_ROWS = (
    ("qwen2|qwen3|llama", r"deepseek-r1|qwq", Family.R1_DISTILL),
    ("qwen3.*", r"coder", Family.QWEN3_CODER),
    ("qwen3|qwen3_moe|qwen3_next", r"thinking", Family.QWEN3_THINKING),
    ("qwen3|qwen3_moe|qwen3_next", r"instruct|base", Family.QWEN),
    ("qwen3|qwen3_moe", r"qwen3", Family.QWEN3_HYBRID),
    ("qwen2|qwen2_moe|qwen3|qwen3_moe", r"", Family.QWEN),
    ("llama", r"llama-?3[._][123]", Family.LLAMA3),
    ("mistral|mixtral", r"^mistralai/.*instruct-(v0\.3|2\d{3})", Family.MISTRAL),
    ("glm4_moe", r"glm-4\.[56]", Family.GLM45),
    ("gpt_oss", r"", Family.GPT_OSS),
)


def family_of(model_type: str | None, name: str) -> Family | None:
    for types, names, family in _ROWS:
        if re.fullmatch(types, model_type or "") and re.search(names, name.lower()):
            return family
    return None
