"""What a collector gives PPO."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from believer.train.data.experience import Experience
from believer.train.data.records import Record


class Percept(Record):
    """What the actor and the critic are given."""

    encoded: Tensor
    belief: Tensor
    clock: Tensor
    beside: Tensor
    privileged: Tensor  # For the critic alone.
    memory: Tensor | None  # Before this step, of the history model that PPO has to run again.


class Rollout(Record):
    experience: Experience  # [T, B]
    percept: Percept  # [T + 1, B]; the last is only to bootstrap from.
    final: Percept | None  # [N] the last frames of truncated episodes, in the order of [T, B].
    sample: Tensor  # [T * B, ...] from the action distribution
    log_probability: Tensor  # [T * B] of the sample, as it was played
    cut: Tensor  # [T, B] where it was training, and not the task, that truncated an episode.
    version: Tensor  # [] how many rollouts the weights that played it had learned from.
    bonus: Tensor | None = None  # [T, B] for PPO to seek beside the reward.
    exploration: Tensor | None = None  # [] for PPO to add to the weight of its entropy bonus.
    # [B] on a cluster, the lane that each column continues. One may come twice, the later last.
    lanes: Tensor | None = None

    @classmethod
    def side_by_side(cls, pieces: Sequence[Self]) -> Self:
        """One rollout from several of the same length. It is as stale as the stalest."""
        steps = len(pieces[0].cut)

        def widened(rows: Sequence[Tensor]) -> Tensor:
            return torch.cat([each.unflatten(0, (steps, -1)) for each in rows], 1).flatten(0, 1)

        final = None
        if finals := [piece.final for piece in pieces if piece.final is not None]:
            times = torch.cat([piece.experience.truncated.nonzero()[:, 0] for piece in pieces])
            final = Percept.concatenate(finals).select(times.argsort(stable=True))
        return cls(
            Experience.concatenate([piece.experience for piece in pieces], 1),
            Percept.concatenate([piece.percept for piece in pieces], 1),
            final,
            widened([piece.sample for piece in pieces]),
            widened([piece.log_probability for piece in pieces]),
            torch.cat([piece.cut for piece in pieces], 1),
            torch.stack([piece.version for piece in pieces]).min(),
        )
