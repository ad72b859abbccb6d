"""The reward that each discrete action is expected to bring at once, given the history."""

import torch
from torch import Tensor, nn

from believer.train.agent.encoders import MLP
from believer.train.agent.features import LIMIT


class Foresight(nn.Module):
    """A state of hundreds of numbers seldom says which of them matters now. The reward does."""

    def __init__(self, context: int, actions: int) -> None:
        super().__init__()
        self.size = actions
        self.network = MLP(context, [context], actions + 1, gain=0.1)
        self.mean = nn.Buffer(torch.zeros(()))
        self.unit = nn.Buffer(torch.ones(()))

    def forward(self, context: Tensor) -> Tensor:
        """How much better than the average each action is, [B, size]."""
        return self._decode(context)[1]

    def _decode(self, context: Tensor) -> tuple[Tensor, Tensor]:
        level, gains = self.network(context).split([1, self.size], 1)
        return level[:, 0], gains - gains.mean(1, keepdim=True)

    def loss(self, context: Tensor, action: Tensor, reward: Tensor) -> Tensor:
        """The squared error [B] for the `action`s taken, given as features."""
        level, gains = self._decode(context)
        wanted = ((reward - self.mean) / self.unit).clamp(-LIMIT, LIMIT)
        return (level + (gains * action).sum(1) - wanted).square()

    @torch.no_grad()
    def follow(self, rewards: Tensor, rate: float) -> None:
        """The unit is √(E r⁴ / E r²), so that a rare reward is no outlier in it."""
        squares = (rewards - rewards.mean()).double().square()
        if squares.any():
            self.unit.lerp_((squares.square().mean() / squares.mean()).sqrt().float(), rate)
        self.mean.lerp_(rewards.mean(), rate)
