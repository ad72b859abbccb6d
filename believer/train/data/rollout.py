"""What a collector gives PPO."""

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
