"""One stretch of play on a cluster: which pieces may begin, and when to stop waiting for one."""

import math
import statistics
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from believer.train.play.cluster.node import Job

PATIENCE, LEAST_PATIENCE = 2, 0.5  # Times the usual piece, and seconds more, for the last ones.
REPLY_SECONDS = 0.5  # Kept back for a piece to arrive in.


class Piece(NamedTuple):
    stream: int
    notes: Any
    arrays: dict[str, Tensor]


@dataclass
class Shift:
    """A standing order. Whichever collector is free plays its next piece, so none waits for
    another. The fleet's lock guards it.
    """

    kind: Literal["random", "policy", "held_out"]
    seed: int
    steps: int  # Of each piece.
    allowed: int  # Pieces, counting those begun.
    backlog: float = math.inf  # None begins while so many wait for the learner.
    until: float = math.inf  # By time.monotonic.
    details: dict[str, Any] = field(default_factory=dict)
    networks: tuple[str, str] | None = None
    weights: Any = None  # In Ray's store.

    def __post_init__(self) -> None:
        self.arrived: deque[Piece] = deque()
        self.begun = self.taken = 0
        self.played = 0  # Steps, whether or not their pieces arrived.
        self._streams: dict[Hashable, int] = {}
        self._playing: dict[Hashable, float] = {}  # Since when.
        self._durations: deque[float] = deque(maxlen=256)

    def claim(self, collector: Hashable) -> Job | None:
        now = time.monotonic()
        if self.begun >= self.allowed or len(self.arrived) >= self.backlog or now >= self.until:
            return None
        # Each piece of held-out play begins with a reset.
        apart = self.kind == "held_out"
        seed = networks = None
        if apart or collector not in self._streams:
            self._streams[collector] = number = self.begun if apart else len(self._streams)
            seed = int(np.random.default_rng([self.seed, number]).integers(2**31))
            networks = self.networks
        self.begun, self._playing[collector] = self.begun + 1, now
        stream, seconds = self._streams[collector], self.until - now - REPLY_SECONDS
        return Job(self.kind, self.steps, self.details, stream, seconds, seed, networks)

    def deliver(self, collector: Hashable, piece: Piece) -> None:
        self._durations.append(time.monotonic() - self._playing.pop(collector))
        self.arrived.append(piece)

    def lose(self, collector: Hashable) -> None:
        self._playing.pop(collector, None)

    def take(self, count: int) -> list[Piece] | None:
        """`count` pieces, or fewer if no more are worth waiting for; None while some are."""
        if len(self.arrived) < count and self._expects_more():
            return None
        pieces = [self.arrived.popleft() for _ in range(min(count, len(self.arrived)))]
        self.taken += len(pieces)
        return pieces

    def _expects_more(self) -> bool:
        if (now := time.monotonic()) >= self.until:
            return False
        usual = statistics.median(self._durations) if self._durations else math.inf
        overdue = now - PATIENCE * usual - LEAST_PATIENCE
        return self.begun < self.allowed or any(at > overdue for at in self._playing.values())
