"""Episodes that a run keeps, with the exact belief where there is one."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from believer.train.data.experience import Experience
from believer.train.data.records import under_prefix, with_prefix


@dataclass
class Episodes:
    """`exact` is empty, or describes N frames whose step and lane are in `places` [N, 2].

    A Gaussian belief has `mean` [N, n]. A discrete one has `probabilities` [C] and `states.i`
    [C, *shape] for all frames' candidates in a row, and each candidate's frame in `owner` [C].
    """

    experience: Experience  # [T, B]
    exact: dict[str, Tensor] = field(default_factory=dict)
    stream: int = 0  # Of a piece of random play: which of a cluster's collectors played it.

    def exact_rows(self) -> Tensor:
        """Where the frames with an exact belief lie in the flattened experience."""
        return self.exact["places"] @ torch.tensor([self.experience.first.shape[1], 1])

    def by_frame(self, candidates: Tensor) -> tuple[Tensor, ...]:
        return candidates.split(self.exact["owner"].bincount().tolist())

    def named(self) -> dict[str, Tensor]:
        stream = {"stream": torch.tensor(self.stream)} if self.stream else {}
        return self.experience.named() | with_prefix("exact", self.exact) | stream

    @classmethod
    def from_named(cls, named: dict[str, Tensor]) -> Self:
        stream = int(named.get("stream", 0))
        return cls(Experience.from_named(named), under_prefix("exact", named), stream)
