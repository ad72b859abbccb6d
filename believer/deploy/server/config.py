"""The server's settings and limits. `believer serve` holds their defaults."""

import math
from dataclasses import dataclass, fields
from pathlib import Path

from believer.deploy.errors import Overloaded
from believer.errors import BelieverError


@dataclass(frozen=True)
class Limits:
    """With a shared store, `max_sessions` and `max_lanes` count across all its replicas."""

    idle_seconds: float
    max_sessions: int
    max_lanes: int
    max_session_lanes: int
    max_streams: int
    max_message_mb: float
    max_waiting_mb: float
    max_stored_models: int

    def __post_init__(self) -> None:
        for field in fields(self):
            if not 0 < getattr(self, field.name) < 2**31:
                option = field.name.replace("_", "-")
                raise BelieverError(f"--{option} must be above 0 and below {2**31}")
        if self.max_message_mb >= 2048:
            raise BelieverError("--max-message-mb must be below 2048, the most that gRPC carries")

    @property
    def max_message_bytes(self) -> int:
        return math.ceil(self.max_message_mb * 2**20)

    def check_room(self, sessions: int, lanes: int, new_lanes: int) -> None:
        """Refuse a new session beside `sessions` live ones that hold `lanes` lanes."""
        if sessions >= self.max_sessions:
            raise Overloaded(f"the server is at its limit of {self.max_sessions} sessions")
        if lanes + new_lanes > self.max_lanes:
            raise Overloaded(
                f"{new_lanes} more lanes would pass the server's limit of {self.max_lanes}"
            )


@dataclass(frozen=True)
class Security:
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    token_file: Path | None
    insecure: bool


@dataclass(frozen=True)
class ServerConfig:
    models: tuple[str, ...]  # Each is MODEL or NAME=MODEL.
    address: str
    health_address: str | None
    metrics_address: str | None
    device: str
    threads: int
    store: str | None
    reload_seconds: float
    drain_seconds: float
    limits: Limits
    security: Security
