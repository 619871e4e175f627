"""The benchmarks. Each is the module of its name, with a function `measure`."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Part:
    minutes: int
    """The time limit, which is about three times what a slow machine takes, installs included."""
    on_the_cluster: bool = False
    needs: str = ""
    """The option that names the caller's files, without which it cannot run."""


PARTS = {
    "hop": Part(15),
    "relay": Part(15),
    "fleet": Part(10),
    "prefixes": Part(30),
    "memory": Part(40),
    "bystander": Part(30),
    "throughput": Part(45),
    "grammars": Part(20, needs="schemas"),
    "replies": Part(270, needs="schemas"),
    "accuracy": Part(90, needs="examples"),
    "first_token": Part(60),
    "startup": Part(120, on_the_cluster=True),
    "restart": Part(90),
    "fetch": Part(30),
    "worker": Part(30),
    "scale": Part(90),
}
