"""What the operator tells a gateway, and how a gateway asks a service about a key.

A gateway has a router's ports, probes and status, and reads its config again twice a second.
"""

import hmac

from pydantic import Field

from textgen_crds.base import Model
from textgen_crds.serving import Limits
from textgen_runtime.protocol.pod import DRAIN_SECONDS, Config

CONFIG_FILE = "gateway.json"

PROOF_HEADER = "x-textgen-key-proof"
"""Proofs, between spaces, in place of a key. A reply has it too if they were checked, and is 401 if all fail."""
PROOF_PATH = "/v1/models"
"""The only route that a proof opens."""


def command(config_file: str) -> list[str]:
    return ["python", "-m", "textgen_runtime.router.gateway", "--config", config_file]


def key_proof(key_digest: bytes, service: str) -> bytes:
    """Shows the service of this identity that we have a key. It does not give the key away, and suits no other."""
    return hmac.digest(key_digest, service.encode(), "sha256").hex().encode()


class Backend(Model):
    """One service in a gateway's table."""

    name: str
    identity: str
    """As `service_identity` gives it."""
    host: str
    port: int
    """Of its Service, so that its router is on the way if it has one."""
    models: tuple[str, ...]
    """The names that lead to it, without presets. No other service in the table has any of them."""
    keys: str | None = None
    """The name of its Secret. Two services with the same one accept the same keys."""
    stopped: bool = False


class GatewayConfig(Config):
    services: list[Backend] = Field([])
    cors_origins: list[str] = Field([])
    max_body_bytes: int = Limits().max_body_bytes
    """The most that any of the services takes."""
    drain_seconds: int = DRAIN_SECONDS
