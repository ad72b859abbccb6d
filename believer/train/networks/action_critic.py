"""The replay algorithm's critic, which values an action. methods.py says what else it sees."""

import copy
import itertools

import torch
from torch import Tensor, nn

from believer.train.agent.actions import Actions
from believer.train.agent.encoders import MLP, Encoder
from believer.train.config.schema import PolicyConfig

RESCALING = 0.1  # How far the units move towards those of one set of targets.
FIRST_TEMPERATURE = 0.1


def _network(inputs: int, layers: tuple[int, ...], outputs: int) -> nn.Sequential:
    """Normalised layers keep the value of an action that was never tried in bounds."""
    sizes = [inputs, *layers]
    hidden = [
        module
        for before, after in itertools.pairwise(sizes)
        for module in (nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU(inplace=True))
    ]
    return nn.Sequential(*hidden, *MLP(sizes[-1], (), outputs, gain=0.01))


class ActionCritic(nn.Module):
    """Two networks and a slow copy of each, in standard units whatever the rewards' scale.

    A box's values are inputs, and each discrete choice has an output that adds to a common one.
    So a value is linear in the choices, and their chances give its exact expectation.
    """

    def __init__(
        self,
        inputs: int,
        code: int,
        read_state: Encoder | None,
        actions: Actions,
        config: PolicyConfig,
    ) -> None:
        super().__init__()
        self.inputs, self.read_state = inputs, read_state
        self.privileged = read_state.size if read_state else code
        continuous = torch.tensor(actions.continuous())
        self.boxes = nn.Buffer(continuous.nonzero()[:, 0], persistent=False)
        self.choices = nn.Buffer((~continuous).nonzero()[:, 0], persistent=False)
        sizes = (inputs + self.privileged + len(self.boxes), config.layers, 1 + len(self.choices))
        self.twins = nn.ModuleList(_network(*sizes) for _ in range(2))
        self.slow = copy.deepcopy(self.twins).requires_grad_(False)
        self.centre, self.unit = nn.Buffer(torch.zeros(())), nn.Buffer(torch.zeros(()))
        # What an update of the actor carries from one rollout to the next.
        self.temperature = nn.Buffer(torch.tensor(FIRST_TEMPERATURE))
        self.updates = nn.Buffer(torch.zeros((), dtype=torch.long))

    def read(self, inputs: Tensor, privileged: Tensor, action: Tensor) -> Tensor:
        """What a network is given, for an `action`'s features."""
        return torch.cat([inputs[:, : self.inputs], privileged, action[:, self.boxes]], 1)

    def value(self, outputs: Tensor, action: Tensor) -> Tensor:
        """[..., B], from a network's `outputs` [..., B, 1 + choices]."""
        return outputs[..., 0] + (outputs[..., 1:] * action[:, self.choices]).sum(-1)

    @torch.no_grad()
    def follow(self, share: float) -> None:
        for slow, own in zip(self.slow.parameters(), self.twins.parameters(), strict=True):
            slow.lerp_(own, share)

    @torch.no_grad()
    def standardise(self, returns: Tensor, counted: Tensor) -> Tensor:
        """Move the units towards `returns`, keeping every value (van Hasselt et al., 2016)."""
        rate, weights = torch.where(self.unit > 0, RESCALING, 1.0), counted / counted.sum().clamp(1)
        centre = self.centre.lerp((weights * returns).sum(), rate)
        unit = self.unit.square().lerp((weights * (returns - centre).square()).sum(), rate).sqrt()
        unit = unit.clamp_min(1e-4 * centre.abs() + 1e-12)
        for network in (*self.twins, *self.slow):
            weight, bias = list(network.parameters())[-2:]
            weight *= self.unit.where(self.unit > 0, unit) / unit
            bias *= self.unit / unit
            bias[0] += (self.centre - centre) / unit * (self.unit > 0)
        self.centre.copy_(centre)
        self.unit.copy_(unit)
        return (returns - centre) / unit
