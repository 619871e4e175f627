"""What the operator tells the ranks of a group, and what rank 0 reports of them."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict

from textgen_crds.base import Model
from textgen_crds.engine import Degrees

GROUP_PORT = 9091  # where rank 0 listens for the other ranks
GATE_PORT = 9092  # where each rank listens for its own engine, on loopback

EXIT_WITH_GROUP = 75
"""The exit code of an engine that was stopped only because its group was."""

# Variables of the runtime container: its pod's name and address, and the DNS name of rank 0.
POD_VARIABLE, ADDRESS_VARIABLE, LEADER_VARIABLE = "TEXTGEN_POD", "TEXTGEN_POD_IP", "TEXTGEN_LEADER"


class GroupConfig(Model):
    """The same for every rank, and so a part of the pod template."""

    version: Literal[1] = 1
    nodes: int
    degrees: Degrees


class Loss(Model):
    """Why a group's engines were stopped."""

    model_config = ConfigDict(extra="ignore")

    rank: int
    cause: str
    """A clause about that rank, such as "its engine ended with code 1"."""
    at: datetime


class GroupStatus(Model):
    model_config = ConfigDict(extra="ignore")

    missing: list[int]
    """The ranks for which the others wait. They are fetching, restarting or not placed yet."""
    loss: Loss | None = None
    """The latest loss, which stays after the group has come back."""
