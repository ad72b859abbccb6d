"""Lets pretraining go on while it improves."""

import torch

from believer.train.data.replay import Replay
from believer.train.objectives.base import Pretrained

ROUND = 100  # Updates between measurements.
LEAST_GAIN = 0.01  # Of a variance, in a round.
HOLD_AT = 0.5  # Of the phase. Its learning rate falls from here.


class Plateau:
    """Holds a phase at its midpoint until no error on held-out play falls any further."""

    def __init__(self, objective: Pretrained, held_out: Replay | None) -> None:
        self.objective, self.held_out = objective, held_out
        self.extra = 0  # Updates that have not counted towards the phase's progress.
        self._least: torch.Tensor | None = None
        self._over = held_out is None

    def holds(self, progress: float) -> bool:
        """Whether the next update is an extra one."""
        if self._over or self.held_out is None or not self.objective.extra_updates:
            return False
        if self._least is None and progress >= HOLD_AT / 2:
            self._least = self.objective.errors(self.held_out)
        if self._least is None or progress < HOLD_AT:
            return False
        if self.extra % ROUND == 0:
            errors = self.objective.errors(self.held_out)
            improves = bool((errors < self._least - LEAST_GAIN).any())
            self._least = self._least.minimum(errors)
            self._over = not improves or self.extra >= self.objective.extra_updates
        self.extra += not self._over
        return not self._over
