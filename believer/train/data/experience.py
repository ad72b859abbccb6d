"""Played frames."""

import torch
from torch import Tensor

from believer.train.data.records import Record


class Experience(Record):
    """Frames and what was done in them, [T, B, ...]."""

    observation: list[Tensor]
    state: list[Tensor]
    mask: Tensor | None
    first: Tensor
    previous_action: Tensor
    action: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    counted: Tensor  # False where the environment spent the step on a reset, and showed nothing.
    oracle: Tensor  # The policy was told the truth here, so its actions give the state away.

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    @property
    def instructive(self) -> Tensor:
        """The frames that a belief may learn from. No deployed agent has an oracle."""
        return self.counted & ~self.oracle

    def real_frames(self) -> Experience:
        """The frames [N] of [T, B] that count, or all of them if too few do to measure."""
        frames = self.flatten()
        rows = frames.counted.nonzero()[:, 0]
        return frames.select(rows) if 1 < len(rows) < len(frames.first) else frames

    def longest_episode(self) -> int:
        lanes, times = self.first.T.nonzero().T
        lengths = times.diff()[lanes.diff() == 0]
        return int(lengths.max()) if len(lengths) else 0


def ages(first: Tensor) -> Tensor:
    """The steps since each frame's episode began, [T, B]."""
    time = torch.arange(len(first), device=first.device)[:, None]
    return time - (time * first).cummax(0).values
