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
        self.objective = objective
        self.held_out = held_out if objective.extra_updates else None  # None once it is over.
        self.extra = 0  # Updates that have not counted towards the phase's progress.
        self._least: torch.Tensor | None = None

    def count(self, progress: float) -> None:
        """Count the next update as an extra one, if the phase is to wait."""
        if self.held_out is None or progress < HOLD_AT / 2:
            return
        if self._least is None:
            self._least = self.objective.errors(self.held_out)
        if progress < HOLD_AT:
            return
        if self.extra % ROUND == 0:
            errors = self.objective.errors(self.held_out)
            improves = (errors < self._least - LEAST_GAIN).any()
            self._least = self._least.minimum(errors)
            if not improves or self.extra >= self.objective.extra_updates:
                self.held_out = None
                return
        self.extra += 1
