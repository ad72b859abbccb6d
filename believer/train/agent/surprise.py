"""How unlike training the recent observations are, given the history and the actions taken.

A small network predicts each observation. Its errors become several kinds of evidence, whose
running means are compared with their ordinary ranges. The furthest out gives the score, and the
surprise is the share of held-out steps that scored less.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from believer.train.agent.encoders import MLP
from believer.train.agent.features import LIMIT, Features
from believer.train.agent.network import AgentNetwork
from believer.train.agent.readings import picture_axis
from believer.train.agent.readout import flat_fields, is_binary

MOST_READINGS, MOST_SKETCHED, MOST_PAIRS = 32, 16, 8
THUMBNAIL = 3  # An image is read as the means of this many cells on a side.
WIDTH = 64
STILL = 3e-5  # Standard units. A reading that moves less has not moved.
FAR = 1e3  # Standard units. Nothing overflows, however wild an observation is.
LARGEST_LOGIT, LARGEST_ERROR = 9.0, 12.0  # So that one jolt is soon forgotten.
RATES = 0.3, 0.04  # Of the running means, for sudden faults and for slight ones.
DRIFT_RATE, ACTION_RATE = 0.15, 0.12
KINDS = 5  # Of evidence; see `Surprise.weigh`.
MEASURED_LEVELS = (*(n / 10 for n in range(10)), 0.95, 0.98, 0.99)  # Of the surprise.
FURTHER_LEVELS = 0.999, 0.9999, 1.0  # Too rare to be measured.
LEVELS = MEASURED_LEVELS + FURTHER_LEVELS


class Senses(nn.Module):
    """An observation as a few standardised *readings*, and as *signs* that are 0 or 1."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.features, scalars = features, features.counts.scalars
        binary = torch.zeros(len(features.usual), dtype=torch.bool)
        for field, start in flat_fields(features):
            binary[start : start + field.size] = is_binary(field)
        element = features.element[:scalars]
        # A small array of whole numbers has both scalars and indicators, and the latter are used.
        quantities = (~binary & features.usual.isnan())[element].nonzero()[:, 0]
        indicators = scalars + (~features.value.isnan()).nonzero()[:, 0]
        self.quantities = nn.Buffer(quantities, persistent=False)
        signs = torch.cat([binary[element].nonzero()[:, 0], indicators])
        self.signs = nn.Buffer(signs, persistent=False)
        fields = dict(enumerate(features.fields))
        self.image_axes = {
            at: picture_axis(f) for at, f in fields.items() if at not in features.flat
        }
        self.raw_size = len(quantities) + THUMBNAIL**2 * len(self.image_axes)
        self.size = min(self.raw_size, MOST_READINGS)
        self.centre = nn.Buffer(torch.zeros(self.raw_size))
        self.scale = nn.Buffer(torch.ones(self.raw_size))

    def raw(self, observation: list[Tensor]) -> tuple[Tensor, Tensor]:
        raw = self.features.raw(observation)
        readings = [raw.index_select(1, self.quantities)] if len(self.quantities) else []
        readings += [_thumbnail(observation[at], axis + 1) for at, axis in self.image_axes.items()]
        return join(readings, raw), raw.index_select(1, self.signs)

    def standardise(self, raw: Tensor) -> Tensor:
        readings = ((raw - self.centre) * self.scale).clamp(-FAR, FAR)
        if self.raw_size == self.size:
            return readings
        # Too many to remember one by one, so they are added up in groups.
        padded = functional.pad(readings, (0, -self.raw_size % self.size))
        groups = padded.shape[1] // self.size
        return padded.reshape(-1, groups, self.size).sum(1) / groups**0.5


class Trace(NamedTuple):
    """What the predictor recalls of the last steps, beside the agent's own memory."""

    age: Tensor  # [B, 1] how many of them it saw, up to 2.
    readings: Tensor
    change: Tensor  # Of the readings, in the last step.
    sketch: Tensor  # Of the signs.
    actions: Tensor  # Their running mean.


class Forecast(NamedTuple):
    """Of the readings, in units of their usual error; and of the signs."""

    change: Tensor
    log_spread: Tensor
    still_logits: Tensor  # That a reading repeats exactly.
    sign_logits: Tensor


class Surprise(nn.Module):
    """Its memory [B, memory_size] is a Trace and then the running means. Zeros begin afresh."""

    def __init__(self, agent: AgentNetwork) -> None:
        super().__init__()
        self.senses = senses = Senses(agent.features)
        readings, signs, actions = senses.size, len(senses.signs), agent.actions.feature_size
        # The GRUs come first in the agent's memory.
        self.recalled = agent.config.belief.memory * agent.config.belief.memory_layers
        self.traced = actions if readings and actions <= MOST_READINGS else 0
        self.pairs = readings * self.traced if readings * self.traced <= MOST_PAIRS else 0
        sketched = min(signs, MOST_SKETCHED)
        self.trace_sizes = [1, readings, readings, sketched, self.traced]
        rates = [*(rate for rate in RATES for _ in range(KINDS))]
        rates += [RATES[-1]] * self.pairs + [DRIFT_RATE] * readings
        self.rates = nn.Buffer(torch.tensor(rates), persistent=False)
        self.memory_size = sum(self.trace_sizes) + len(rates)
        inputs = self.recalled + sum(self.trace_sizes) + actions + 1

        self.sketch = MLP(signs, (), sketched)
        self.network = MLP(inputs, (WIDTH, WIDTH), 3 * readings + signs, gain=0.1)
        # The rest is fitted without gradients.
        self.input_centre = nn.Buffer(torch.zeros(inputs))
        self.input_scale = nn.Buffer(torch.ones(inputs))
        self.linear = nn.Buffer(torch.zeros(inputs, readings))  # The network adds to this forecast.
        self.error_scale = nn.Buffer(torch.ones(readings))
        self.log_spreads = nn.Buffer(torch.tensor([[-4.0], [3.0]]).repeat(1, readings))  # Bounds.
        self.reach = nn.Buffer(torch.zeros(2, readings))  # The least and greatest in training.
        channels = KINDS * len(RATES) + bool(self.pairs) + bool(readings)
        self.usual = nn.Buffer(torch.zeros(channels))
        self.gains = nn.Buffer(torch.ones(channels))
        self.knots = nn.Buffer(torch.arange(len(LEVELS)).float())  # The score at each level.
        self.rises = nn.Buffer(torch.tensor(LEVELS).diff(), persistent=False)

    def inputs(self, trace: Trace, action: Tensor, first: Tensor, acting: Tensor) -> Tensor:
        """All that is known before an observation arrives. `acting` is the agent's memory."""
        known = join([acting[:, : self.recalled], *trace, action], acting)
        return torch.cat([known.masked_fill(first[:, None], 0), first[:, None].float()], 1)

    def forecast(self, inputs: Tensor) -> Forecast:
        inputs = (inputs - self.input_centre) * self.input_scale
        sizes = [self.senses.size] * 3 + [len(self.senses.signs)]
        change, spread, still, signs = self.network(inputs.clamp(-LIMIT, LIMIT)).split(sizes, 1)
        if self.senses.size:
            change = change + inputs @ self.linear
        return Forecast(change, spread, still, signs)

    def follow(self, trace: Trace, readings: Tensor, sketch: Tensor, action: Tensor) -> Trace:
        """The trace after a step. It is blank at an episode's first."""
        seen = trace.age.clamp(max=1)
        actions = trace.actions + ACTION_RATE * (action[:, : self.traced] - trace.actions)
        change = (readings - trace.readings) * seen
        return Trace(seen + 1, readings, change, sketch, actions * seen)

    def weigh(self, forecast: Forecast, after: Trace, signs: Tensor, first: Tensor) -> Tensor:
        """The evidence of one step, [B, len(rates)]."""
        none = torch.zeros_like(after.age)
        of_signs = _excess_loss(forecast.sign_logits, signs) if signs.shape[1] else none
        if not self.senses.size:
            return torch.cat([of_signs, *[none] * (KINDS - 1)] * len(RATES), 1)
        goes_on, still = (~first[:, None]).float(), stillness(after.change)
        low, high = self.log_spreads
        sharpness = (-forecast.log_spread.maximum(low).minimum(high)).exp()
        errors = (after.change * self.error_scale - forecast.change) * sharpness
        errors = errors.clamp(-LARGEST_ERROR, LARGEST_ERROR) * (1 - still) * goes_on
        squares, modest = errors.square(), errors.clamp(-3, 3)
        outside = (self.reach[0] - after.readings).relu() + (after.readings - self.reach[1]).relu()
        kinds = [
            of_signs,
            _excess_loss(forecast.still_logits, still) * goes_on,
            ((1 + squares).log().mean(1, keepdim=True) - 0.533) * goes_on,  # E log(1 + z²)
            (1 + (squares.amax(1, keepdim=True) - 4).relu() / 16).log(),
            (1 + outside.sum(1, keepdim=True)).log(),
        ]
        # An actuator at fault leaves errors that follow the actions, though each may be small.
        paired = [(modest[:, :, None] * after.actions[:, None]).flatten(1)] if self.pairs else []
        return torch.cat([*kinds * len(RATES), *paired, modest], 1)

    def channels(self, means: Tensor) -> Tensor:
        """The running means. Those of errors, which have a sign, give way to their largest."""
        pooled, *signed = means.split([KINDS * len(RATES), self.pairs, self.senses.size], 1)
        largest = [part.abs().amax(1, keepdim=True) for part in signed if part.shape[1]]
        return torch.cat([pooled, *largest], 1)

    def score(self, means: Tensor) -> Tensor:
        return ((self.channels(means) - self.usual) * self.gains).amax(1)

    def level(self, score: Tensor) -> Tensor:
        """The share of ordinary steps that score less."""
        passed = ((score[:, None] - self.knots[:-1]) / self.knots.diff()).clamp(0, 1)
        return (passed * self.rises).sum(1).clamp(max=1)

    def forward(
        self,
        observation: list[Tensor],
        action: Tensor,
        first: Tensor,
        acting: Tensor,
        memory: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The surprise [B] and the next memory. `action` is the previous one's features."""
        *recalled, means = memory.masked_fill(first[:, None], 0).split(
            [*self.trace_sizes, len(self.rates)], 1
        )
        trace, (raw, signs) = Trace(*recalled), self.senses.raw(observation)
        forecast = self.forecast(self.inputs(trace, action, first, acting))
        sketch = self.sketch(signs) if signs.shape[1] else signs
        after = self.follow(trace, self.senses.standardise(raw), sketch, action)
        evidence = self.weigh(forecast, after, signs, first)
        # Begun in the middle of an episode, it judges nothing until its trace is whole.
        whole = first[:, None] | (trace.age >= (acting[:, -1:] + 1).clamp(max=2))
        means = means + self.rates * (evidence.masked_fill(~whole, 0) - means)
        return self.level(self.score(means)), join([*after, means], means)


def stillness(change: Tensor) -> Tensor:
    """1 for a reading that repeats, however a runtime rounds it, and 0 for one that moves."""
    return (2 - 2 * change.abs() / STILL).clamp(0, 1)


def join(pieces: list[Tensor], like: Tensor) -> Tensor:
    """Side by side. Empty ones are left out, since not every runtime takes them."""
    pieces = [piece for piece in pieces if piece.shape[1]]
    return torch.cat(pieces, 1) if pieces else like[:, :0]


def _excess_loss(logits: Tensor, outcomes: Tensor) -> Tensor:
    """The log loss less its expectation, Σ (p − y) logit p, in units of four nats; softened."""
    logits = logits.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
    excess = ((logits.sigmoid() - outcomes) * logits).sum(1, keepdim=True) / 4
    return excess / (1 + excess.abs() / 4)


def _thumbnail(image: Tensor, axis: int) -> Tensor:
    image = image.float().movedim((axis, axis + 1), (-2, -1))
    height, width = image.shape[-2:]
    rows, columns = (
        functional.one_hot(torch.arange(side) * THUMBNAIL // side, THUMBNAIL) / side
        for side in (height, width)
    )
    planes = image.reshape(image.shape[0], -1, height, width).mean(1)
    return (rows.T @ planes @ columns).flatten(1)
