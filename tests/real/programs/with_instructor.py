import sys
from typing import Literal

import instructor
from openai import OpenAI
from pydantic import BaseModel


class Verdict(BaseModel):
    salty: bool
    kind: Literal["sea", "lake"]


for mode in (instructor.Mode.TOOLS, instructor.Mode.JSON_SCHEMA, instructor.Mode.RESPONSES_TOOLS):
    client = instructor.from_openai(OpenAI(base_url=sys.argv[1], api_key="unused"), mode=mode)
    messages = [{"role": "user", "content": "Is the sea salty?"}]
    assert isinstance(client.create(model="smol", messages=messages, response_model=Verdict, max_retries=1), Verdict)
