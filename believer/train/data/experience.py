"""Played frames."""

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
    counted: Tensor  # False where the environment ignored the action.
    oracle: Tensor  # The policy was told the truth here, so its actions give the state away.

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    def longest_episode(self) -> int:
        lanes, times = self.first.T.nonzero().T
        lengths = times.diff()[lanes.diff() == 0]
        return int(lengths.max()) if len(lengths) else 0

    def returns(self) -> list[float]:
        """Of as many whole episodes from each lane as every lane has, so that none is favoured."""
        ended = self.ended
        episode = ended.cumsum(0) - ended.long()
        totals = self.reward.new_zeros(len(episode), episode.shape[1])
        totals.scatter_add_(0, episode, self.reward)
        return totals[: ended.sum(0).min()].flatten().tolist()
