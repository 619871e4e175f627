"""The benchmarks. Each is the module of its name, with a function `measure`."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Part:
    minutes: int
    """The time limit, which is at least twice what a slow machine takes, installs included."""
    on_the_cluster: bool = False
    needs: str = ""
    """The option that names the caller's files, without which it cannot run."""


PARTS = {
    "startup": Part(75, on_the_cluster=True),
    "restart": Part(45),
    "first_token": Part(45),
    "fetch": Part(30),
    "replies": Part(120, needs="schemas"),
    "grammars": Part(20, needs="schemas"),
    "accuracy": Part(90, needs="examples"),
    "throughput": Part(30),
    "worker": Part(30),
    "hop": Part(15),
    "relay": Part(15),
    "prefixes": Part(30),
    "fleet": Part(10),
    "memory": Part(25),
    "bystander": Part(30),
    "scale": Part(90),
}
