"""The critic. methods.py says what it sees."""

import torch
from torch import Tensor, nn

from believer.train.agent.encoders import MLP, Encoder
from believer.train.config.schema import PolicyConfig

# How far the critic's units move towards one rollout's. Costs can fall a thousandfold within a few
# rollouts, and units that lag behind them drown the advantages.
RESCALING = 0.3


class Critic(nn.Module):
    """A value function that learns in standard units, whatever the rewards' scale."""

    def __init__(
        self, inputs: int, code: int, read_state: Encoder | None, config: PolicyConfig
    ) -> None:
        """It sees `inputs` of the actor's inputs, and a `code` or whatever `read_state` gives."""
        super().__init__()
        self.inputs, self.read_state = inputs, read_state
        self.privileged = read_state.size if read_state else code
        self.network = MLP(inputs + self.privileged, config.layers, 1, gain=0.01)
        self.mean = nn.Buffer(torch.zeros(()))
        self.std = nn.Buffer(torch.zeros(()))

    def forward(self, inputs: Tensor, privileged: Tensor) -> Tensor:
        return self.network(torch.cat([inputs[:, : self.inputs], privileged], 1))[:, 0]

    def value(self, inputs: Tensor, privileged: Tensor) -> Tensor:
        return self(inputs, privileged) * self.std + self.mean

    @torch.no_grad()
    def standardise(self, returns: Tensor, rows: Tensor) -> Tensor:
        """Move the units towards `returns[rows]`, keeping the differences between values."""
        rate, counted = torch.where(self.std > 0, RESCALING, 1.0), returns[rows]
        mean = self.mean.lerp(counted.mean(), rate)
        std = self.std.square().lerp((counted - mean).square().mean(), rate).sqrt()
        std = std.clamp_min(1e-4 * mean.abs() + 1e-12)
        for parameter in list(self.network.parameters())[-2:]:
            parameter.mul_((self.std / std).clamp(max=2))
        self.mean.copy_(mean)
        self.std.copy_(std)
        return (returns - mean) / std
