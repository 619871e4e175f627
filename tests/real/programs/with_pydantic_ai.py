import sys
from typing import Literal

from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider


class Verdict(BaseModel):
    salty: bool
    kind: Literal["sea", "lake"]


provider = OpenAIProvider(base_url=sys.argv[1], api_key="unused")
for kind in (OpenAIResponsesModel, OpenAIChatModel):
    for output in (Verdict, NativeOutput(Verdict)):
        agent = Agent(
            kind("smol", provider=provider), output_type=output, model_settings={"temperature": 0, "max_tokens": 96}
        )
        assert isinstance(agent.run_sync("Is the sea salty?").output, Verdict)
        assert isinstance(agent.run_stream_sync("Is the sea salty?").get_output(), Verdict)
