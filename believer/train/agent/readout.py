"""The estimator's features, put back into the state's own units, names and shapes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from believer.spec import Field, StatePart
from believer.train.agent.estimator import LOG_SPREADS
from believer.train.agent.features import Features
from believer.train.agent.network import AgentNetwork

MOST_PROBABILITIES = 2**18  # For one part.


def is_binary(field: Field) -> bool:
    return field.kind == "multi_binary" or field.dtype == "bool"


def flat_fields(features: Features) -> list[tuple[Field, int]]:
    """The fields that `features` reads, and where each begins among their elements."""
    fields = list(features.flat.values())
    sizes = torch.tensor([0, *(field.size for field in fields)])
    return list(zip(fields, sizes.cumsum(0).tolist(), strict=False))


class StateReadout(nn.Module):
    """Each part's outputs, by name. `widening` [scalars] multiplies the estimator's spreads."""

    def __init__(self, agent: AgentNetwork, widening: Tensor | None = None) -> None:
        super().__init__()
        assert agent.estimator
        self.estimator, self.observed = agent.estimator, agent.features
        features, shown = self.estimator.features, self.estimator.hidden == 0
        scalars = features.counts.scalars
        self.has_copies = bool(shown.any())
        self.shown = nn.Buffer(shown)
        self.units = nn.Buffer(1 / features.scale[:scalars])
        self.spread_units = nn.Buffer(
            self.units * ~shown[:scalars] * (1 if widening is None else widening)
        )
        self.readers = nn.ModuleList()
        self.parts: list[StatePart] = []
        for field, start in flat_fields(features):
            output = ".".join(["state", *map(str, field.path)])
            while output in (part.output for part in self.parts):  # A key may hold a dot.
                output += "_"
            if (reader := _PartReader(features, field, start, output)).part.outputs():
                self.readers.append(reader)
                self.parts.append(reader.part)

    def estimate(self, observation: list[Tensor], context: Tensor) -> tuple[Tensor, Tensor]:
        """Each feature's expected value [B, size], and each scalar's spread, as `Features.raw`."""
        estimator, features = self.estimator, self.estimator.features
        scalars, indicators = features.counts.scalars, features.counts.indicators
        means, logits, spreads = estimator.head(context).split([scalars, indicators, scalars], 1)
        pieces = [means * self.units + features.mean[:scalars], logits.sigmoid()]
        expected = torch.cat([piece for piece in pieces if piece.shape[1]], 1)
        if self.has_copies:
            slope, offset = estimator.lines
            copied = self.observed.raw(observation).index_select(1, estimator.source)
            expected = torch.where(self.shown, copied * slope + offset, expected)
        return expected, spreads.clamp(*LOG_SPREADS).exp() * self.spread_units

    def forward(self, observation: list[Tensor], context: Tensor) -> dict[str, Tensor]:
        expected, spreads = self.estimate(observation, context)
        outputs: dict[str, Tensor] = {}
        for part, reader in zip(self.parts, self.readers, strict=True):
            outputs |= zip(part.outputs(), reader(expected, spreads), strict=True)
        return outputs


class _PartReader(nn.Module):
    """Gathers one field's features. Its scalars, if it has any, lie in a row."""

    def __init__(self, features: Features, field: Field, start: int, output: str) -> None:
        super().__init__()
        scalars, element = features.counts.scalars, features.element - start
        (own,) = ((element >= 0) & (element < field.size)).nonzero(as_tuple=True)
        self.first_scalar = int(own[0]) if (own < scalars).any() else None
        self.binary = is_binary(field) and self.first_scalar is not None
        origin, unit, usual = (
            column[start : start + field.size].double()
            for column in (features.origin, features.unit, features.usual)
        )
        self.origin, self.unit = nn.Buffer(origin), nn.Buffer(unit)
        self.shifted = bool((origin != 0).any() or (unit != 1).any())
        indicators = own[own >= scalars]
        indicators = indicators[~features.value[indicators - scalars].isnan()]
        rows, usual = element[indicators], usual * unit + origin
        indicated = features.value[indicators - scalars] * unit[rows] + origin[rows]
        values = torch.cat([indicated, usual[~usual.isnan()]]).unique()
        if field.size * len(values) > MOST_PROBABILITIES:
            values = values[:0]
        listed = [int(value) if value.is_integer() else value for value in values.tolist()]
        self.part = StatePart(
            **dict(field),
            output=output,
            moments=self.first_scalar is not None and not self.binary,
            values=(0, 1) if self.binary else tuple(listed),
            precision="float64" if self.shifted else "float32",
        )
        if not len(values):
            return
        # The feature for each element and value. One past the last stands for none.
        table = torch.full((field.size, len(values)), features.size)
        table[rows, torch.searchsorted(values, indicated)] = indicators
        self.table = nn.Buffer(table.flatten())
        # A usual value without an indicator has whatever chance the others leave.
        self.implied = nn.Buffer(((table == features.size) & (values == usual[:, None])).float())
        self.least = nn.Buffer(1e-12 * ((table < features.size) + self.implied))
        self.has_implied = bool(self.implied.any())

    def forward(self, expected: Tensor, spreads: Tensor) -> list[Tensor]:
        part, outputs = self.part, []
        if (first := self.first_scalar) is not None:
            mean, std = (x[:, first : first + part.size] for x in (expected, spreads))
            if self.shifted:
                mean, std = mean.double() * self.unit + self.origin, std.double() * self.unit
            outputs = [mean.reshape(-1, *part.shape), std.reshape(-1, *part.shape)]
        if self.binary:
            true = outputs[0].clamp(0, 1)
            return [torch.stack([1 - true, true], -1)]
        if not part.values:
            return outputs
        chances = functional.pad(expected, (0, 1)).index_select(1, self.table)
        chances = chances.reshape(-1, part.size, len(part.values)).relu() + self.least
        if self.has_implied:
            chances = chances + (1 - chances.sum(2, keepdim=True)).relu() * self.implied
        chances = (chances / chances.sum(2, keepdim=True)).to(getattr(torch, part.precision))
        return [*outputs, chances.reshape(-1, *part.shape, len(part.values))]
