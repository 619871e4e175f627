"""What a chat template makes of a few fixed conversations. They show how its model was taught to write."""

from typing import NamedTuple

FUNCTION, ARGUMENT, VALUE = "zq_function", "zq_argument", "zq_value"
QUESTION, THOUGHT, ANSWER = "zq_question", "zq_thought", "zq_answer"


class Samples(NamedTuple):
    """Each is empty where the template refused the conversation. All begin after the user's question."""

    opening: str = ""
    """What precedes the model's first token, by default."""
    opening_to_think: str = ""
    opening_not_to_think: str = ""
    call: str = ""
    """A turn in which the model called a tool."""
    thought: str = ""
    """A turn in which it reasoned, and then answered."""
