"""A tool loop that the model begins and ends by itself, whole and streamed. Prints each last answer."""

import asyncio

from agents import Agent, ModelSettings, Runner, function_tool

asked = []


@function_tool
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    asked.append(city)
    return "31 degrees"


async def main():
    agent = Agent(name="assistant", model="smol", tools=[get_weather], model_settings=ModelSettings(temperature=0))
    print(repr((await Runner.run(agent, "What is the weather in Paris?")).final_output))

    result = Runner.run_streamed(agent, "What is the weather in Lima?")
    kinds = [event.data.type async for event in result.stream_events() if event.type == "raw_response_event"]
    assert kinds.count("response.output_text.delta") > 1, kinds
    print(repr(result.final_output))
    assert asked == ["Paris", "Lima"], asked


asyncio.run(main())
