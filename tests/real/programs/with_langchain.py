import sys
from typing import Literal

from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_openai import ChatOpenAI
from pydantic import BaseModel


class Verdict(BaseModel):
    """Whether it is salty."""

    salty: bool
    kind: Literal["sea", "lake"]


settings = {"base_url": sys.argv[1], "api_key": "unused", "model": "smol", "temperature": 0, "max_tokens": 64}
model = ChatOpenAI(**settings)
for method in ("json_schema", "function_calling"):
    assert isinstance(model.with_structured_output(Verdict, method=method).invoke("Is the sea salty?"), Verdict)
*_, streamed = model.with_structured_output(Verdict).stream("Is the sea salty?")
assert isinstance(streamed, Verdict)
assert isinstance(
    ChatOpenAI(**settings, use_responses_api=True).with_structured_output(Verdict).invoke("Salty?"), Verdict
)

# The small test model makes a call for each `kind`, and the agent asks again until there is only one.
single = ChatOpenAI(**settings, model_kwargs={"parallel_tool_calls": False})
agent = create_agent(single, response_format=ToolStrategy(Verdict))
assert isinstance(agent.invoke({"messages": [("user", "Is the sea salty?")]})["structured_response"], Verdict)
