"""The belief over the state itself, beside the belief over its code."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from believer.train.agent.encoders import MLP, last_layer
from believer.train.agent.features import FeatureCounts, Features

LOG_SPREADS = -6.0, 3.0  # The range of a spread's logarithm, in standard units.
RESOLUTION = 0.2  # Errors below this, in standard units, all count alike.
OUTLIER = 25  # Squared spreads. A larger error moves the spread no faster.


class StateEstimator(nn.Module):
    """A mean and a spread for each of the state's scalars, and a chance for each indicator.

    The policy reads only those of the features `read`: the hidden ones that vary.
    """

    def __init__(self, context: int, features: Features, read: FeatureCounts) -> None:
        super().__init__()
        self.features, self.counts = features, read
        self.size = read.size + read.scalars
        self.head = MLP(context, (), features.size + features.counts.scalars, gain=0.1)
        self.read = nn.Buffer(torch.zeros(read.size, dtype=torch.long))
        self.hidden = nn.Buffer(torch.ones(features.size))  # 0 for one that the observation shows.
        # Such a one is the observation's feature `source`, times a slope, plus an offset.
        self.source = nn.Buffer(torch.zeros(features.size, dtype=torch.long))
        self.lines = nn.Buffer(torch.zeros(2, features.size))

    @torch.no_grad()
    def start_from_prior(self) -> None:
        scalars, size = self.features.counts.scalars, self.features.size
        self.head.get_parameter("0.bias")[scalars:size] = self.features.mean[scalars:].logit(1e-3)

    def forward(self, context: Tensor) -> Tensor:
        """What the policy reads, [B, size], in standard units: means, chances, and spreads."""
        if not self.size:  # The observation shows all of the state.
            return context[:, :0]
        features, scalars = self.features, self.counts.scalars
        means, logits, spreads = self._decode(context, self.read, scalars)
        chosen = self.read[scalars:]
        chances = (logits.sigmoid() - features.mean[chosen]) * features.scale[chosen]
        return torch.cat([means, chances, spreads.clamp(*LOG_SPREADS).exp()], 1)

    def _decode(self, context: Tensor, chosen: Tensor, scalars: int) -> tuple[Tensor, ...]:
        """The means, logits and log spreads of `chosen` features, which begin with `scalars`."""
        rows = torch.cat([chosen, self.features.size + chosen[:scalars]])
        outputs = last_layer(context, *(part[rows] for part in self.head.parameters()))
        return outputs.split([scalars, len(chosen) - scalars, scalars], 1)

    def certain(self, state: list[Tensor]) -> Tensor:
        """What the policy would read if the state were known."""
        known = self.features(state).index_select(1, self.read)
        return functional.pad(known, (0, self.counts.scalars))

    def find_hidden(self) -> tuple[Tensor, Tensor]:
        """The scalars and the indicators that the observation does not show. It waits for a GPU."""
        hidden = self.hidden.nonzero()[:, 0]
        scalars = int((hidden < self.features.counts.scalars).sum())
        return hidden[:scalars], hidden[scalars:]

    def losses(
        self, context: Tensor, state: list[Tensor], numbers: Tensor, signs: Tensor
    ) -> dict[str, Tensor]:
        """Per frame, summed over `find_hidden`'s: the `state`'s loss, and its mean's `error`."""
        features, raw = self.features, self.features.raw(state)
        means, logits, spreads = self._decode(context, torch.cat([numbers, signs]), len(numbers))
        error = (means - features.standardise(raw[:, numbers], numbers)).square()
        truth = raw.index_select(1, signs)
        with torch.no_grad():
            variance = (2 * spreads.clamp(*LOG_SPREADS)).exp()
            # The likelihood's own gradient for the spread, which stops at the ends of its range.
            push = 1 - (error / variance).clamp(max=OUTLIER)
            push += spreads - spreads.clamp(*LOG_SPREADS)
            missed = ((logits.sigmoid() - truth) * features.scale[signs]).square()
        # Held apart, a mean cannot hide behind a wide spread, nor a sharp one drown the others.
        of_scalars = 0.5 * error / (variance + RESOLUTION**2) + 0.1 * push * (
            spreads - spreads.detach()
        )
        of_indicators = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        return {
            "state": of_scalars.sum(1) + of_indicators.sum(1),
            "state_error": error.detach().sum(1) + missed.sum(1),
        }
