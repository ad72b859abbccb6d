"""The actor. methods.py says what it sees."""

import torch
from torch import Tensor, nn

from believer.train.agent.belief import SetEncoding
from believer.train.agent.encoders import MLP
from believer.train.config.schema import PolicyConfig


class Policy(nn.Module):
    def __init__(
        self,
        encoder: nn.Module,
        encoded: int,
        belief: SetEncoding,
        outputs: int,
        config: PolicyConfig,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.observe = MLP(encoded, config.observation_layers)
        self.set = belief
        self.size = self.observe.size + self.set.size + 1
        self.actor = MLP(self.size, config.layers, outputs, gain=0.01)

    def forward(self, encoded: Tensor, belief: Tensor, clock: Tensor) -> Tensor:
        """What the actor and the critic both read, [B, size]."""
        return torch.cat([self.observe(encoded), self.set(belief), clock], 1)
