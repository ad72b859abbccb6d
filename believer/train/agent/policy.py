"""The actor. methods.py says what it sees."""

import torch
from torch import Tensor, nn

from believer.train.agent.actions import Actions
from believer.train.agent.belief import SetEncoding
from believer.train.agent.custom import CustomEncoder
from believer.train.agent.encoders import MLP, Encoder
from believer.train.config.schema import PolicyConfig

TRUST_PACE = 10  # A lone number would otherwise learn too slowly.


class Policy(nn.Module):
    def __init__(
        self,
        encoder: Encoder | CustomEncoder,
        belief: SetEncoding,
        beside: int,
        actions: Actions,
        foresees: bool,
        config: PolicyConfig,
    ) -> None:
        """It reads `beside` more numbers, which begin with the foresight if it `foresees`."""
        super().__init__()
        self.encoder = encoder
        self.observe = MLP(encoder.size, config.observation_layers)
        self.set = belief
        self.size = self.observe.size + self.set.size + 1 + beside
        self.actor = MLP(self.size, config.layers, actions.parameter_size, gain=0.01)
        self.foresight = slice(self.size - beside, self.size - beside + actions.feature_size)
        self.as_parameters = actions.as_parameters
        self.trust = nn.Parameter(torch.zeros(())) if foresees else None

    def forward(self, encoded: Tensor, belief: Tensor, clock: Tensor, beside: Tensor) -> Tensor:
        """What the actor and the critic both read, [B, size]."""
        return torch.cat([self.observe(encoded), self.set(belief), clock, beside], 1)

    def decide(self, inputs: Tensor) -> Tensor:
        """The action distribution's parameters. It learns how far to follow the foresight."""
        parameters = self.actor(inputs)
        if self.trust is None:
            return parameters
        return parameters + TRUST_PACE * self.trust * self.as_parameters(inputs[:, self.foresight])
