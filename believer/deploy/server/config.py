"""The server's settings and limits. `believer serve` holds their defaults."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

from believer.deploy.errors import Overloaded
from believer.errors import BelieverError


class Usage(NamedTuple):
    """What a store holds."""

    sessions: int
    lanes: int
    bytes: int


@dataclass(frozen=True)
class Limits:
    """With a shared store, what is stored counts across all its replicas."""

    idle_seconds: float
    max_sessions: int
    max_lanes: int
    max_session_lanes: int
    max_streams: int
    max_message_mb: float
    max_waiting_mb: float
    max_stored_mb: float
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

    @property
    def max_waiting_bytes(self) -> int:
        return math.ceil(self.max_waiting_mb * 2**20)

    @property
    def max_step_bytes(self) -> int:
        """A short queue does not rule wide steps out: they are then taken one at a time."""
        return max(self.max_waiting_bytes, 256 * 2**20)

    @property
    def max_stored_bytes(self) -> int:
        return math.ceil(self.max_stored_mb * 2**20)

    def check_room(self, live: Usage, lanes: int, size: int) -> None:
        """Refuse a new session of these lanes and bytes, unless it fits beside the live ones."""
        if live.sessions >= self.max_sessions:
            raise Overloaded(f"the server is at its limit of {self.max_sessions} sessions")
        if live.lanes + lanes > self.max_lanes:
            raise Overloaded(
                f"{lanes} more lanes would pass the server's limit of {self.max_lanes}"
            )
        if live.bytes + size > self.max_stored_bytes:
            raise self.too_many_bytes(size)

    def too_many_bytes(self, size: int) -> Overloaded:
        return Overloaded(
            f"{size / 2**20:.3g} MB more would pass the server's limit of "
            f"{self.max_stored_mb:g} MB for sessions (--max-stored-mb)"
        )

    def too_many_models(self) -> Overloaded:
        return Overloaded(
            f"the server is at its limit of {self.max_stored_models} models, and live sessions "
            "are pinned to them all"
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
    watch_surprise: bool
    device: str
    threads: int
    workers: int
    store: str | None
    reload_seconds: float
    drain_seconds: float
    limits: Limits
    security: Security

    def __post_init__(self) -> None:
        if self.watch_surprise and not self.metrics_address:
            raise BelieverError("--watch-surprise needs --metrics-address, where it is reported")
