"""Action distributions, and the mapping between their samples and the environment's actions.

Sampling is a pure function of standard normal noise, and zero noise gives the most likely action.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from believer.spec import NO_BOUND, Field
from believer.train.agent.features import LIMIT
from believer.train.agent.readings import EXACT_IN_FLOAT32
from believer.train.data.records import to_tensor

MAX_LOGIT = 6
FINAL_STD, QUIETEN_FROM = 0.03, 0.6
FORBIDDEN = -1e30  # Finite, so that a forbidden action's share of the entropy is 0 and not NaN.


def _constant(value: np.ndarray) -> Tensor:
    return nn.Buffer(torch.as_tensor(value), persistent=False)


class Actions(nn.Module):
    parameter_size: int  # What the actor outputs.
    noise_size: int
    feature_size: int
    reach: Tensor  # The largest useful parameter.

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.field = field
        self.dtype = to_tensor(np.zeros(0, field.dtype), torch.device("cpu")).dtype

    def sample(self, parameters: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def measure(
        self, parameters: Tensor, mask: Tensor | None, sample: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The sample's log-probability and the distribution's entropy, each [B]."""
        raise NotImplementedError

    def relaxed(self, parameters: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        """Features that a gradient passes through: each choice's chance, and a box's sample."""
        raise NotImplementedError

    def continuous(self) -> list[bool]:
        """Which features are a box's."""
        return [False] * self.feature_size

    def as_parameters(self, by_feature: Tensor) -> Tensor:
        """Numbers that are laid out as an action's features, laid out as the parameters."""
        return by_feature

    def excess(self, parameters: Tensor) -> Tensor:
        """How far parameters lie beyond where they still have a gradient to come back by."""
        return (parameters.abs() - self.reach).relu()

    def limit_noise(self, progress: float) -> None:
        """Hold exploration under a ceiling that falls as `progress` goes from 0 to 1."""

    def to_environment(self, sample: Tensor) -> Tensor:
        raise NotImplementedError

    def features(self, action: Tensor) -> Tensor:
        """An action in the environment's form, as [B, feature_size] for a network."""
        raise NotImplementedError


class Categorical(Actions):
    """Independent choices, one for each element of a Discrete, MultiDiscrete or MultiBinary."""

    def __init__(self, field: Field, one_hot: bool) -> None:
        super().__init__(field)
        choices = field.choices()
        self.heads, self.widest = len(choices), max(choices)
        self.ragged = min(choices) < self.widest
        self.parameter_size = self.noise_size = self.heads * self.widest
        self.one_hot = one_hot
        self.feature_size = sum(choices) if one_hot else self.heads
        exists = np.arange(self.widest) < np.array(choices)[:, None]
        self.reach = _constant(np.array(MAX_LOGIT, np.float32))
        self.low = _constant(field.bounds()[0].ravel().astype(np.int64))
        self.exists = _constant(exists.ravel())
        self.mask_entry = _constant(exists.cumsum() - 1)
        self.head = _constant(exists.nonzero()[0])
        self.choice = _constant(exists.nonzero()[1])

    def logits(self, parameters: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None:
            allowed = mask.index_select(1, self.mask_entry) & self.exists
            parameters = parameters.masked_fill(~allowed, FORBIDDEN)
        elif self.ragged:
            parameters = parameters.masked_fill(~self.exists, FORBIDDEN)
        return parameters.reshape(-1, self.heads, self.widest)

    def relaxed(self, parameters: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        chances = self.logits(parameters, mask).softmax(2).flatten(1)
        if self.parameter_size == self.feature_size:
            return chances
        return chances.index_select(1, self.head * self.widest + self.choice)

    def as_parameters(self, by_feature: Tensor) -> Tensor:
        same = self.parameter_size == self.feature_size
        return by_feature if same else by_feature.index_select(1, self.mask_entry)

    def sample(self, parameters: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        logits = self.logits(parameters, mask)
        uniform = (0.5 + 0.5 * torch.erf(noise * 0.5**0.5)).clamp(1e-7, 1 - 1e-7)
        return (logits - (-uniform.log()).log().reshape(logits.shape)).argmax(2)  # Gumbel-max.

    def measure(
        self, parameters: Tensor, mask: Tensor | None, sample: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Choices lead, since torch is slow to reduce over a short last axis.
        log_probs = self.logits(parameters, mask).permute(2, 1, 0).contiguous().log_softmax(0)
        entropy = -(log_probs.exp() * log_probs).sum((0, 1))
        return log_probs.gather(0, sample.T[None]).sum((0, 1)), entropy

    def to_environment(self, sample: Tensor) -> Tensor:
        return (sample + self.low).reshape(-1, *self.field.shape).to(self.dtype)

    def features(self, action: Tensor) -> Tensor:
        index = action.reshape(-1, self.heads).long() - self.low
        if not self.one_hot:
            return index.float()
        return (index.index_select(1, self.head) == self.choice).float()


class JointCategorical(Categorical):
    """One choice among all combinations, so that the elements can depend on each other."""

    def __init__(self, field: Field, one_hot: bool) -> None:
        super().__init__(field, one_hot)
        choices = field.choices()
        table = np.array(list(itertools.product(*map(range, choices))))
        self.parameter_size = self.noise_size = len(table)
        self.feature_size = len(table) if one_hot else self.heads
        self.table = _constant(table)
        self.entries = _constant((table + np.cumsum([0, *choices[:-1]])).ravel())

    def logits(self, parameters: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None:
            allowed = mask.index_select(1, self.entries).reshape(-1, *self.table.shape).all(2)
            parameters = parameters.masked_fill(~allowed, FORBIDDEN)
        return parameters[:, None]

    def to_environment(self, sample: Tensor) -> Tensor:
        return super().to_environment(self.table.index_select(0, sample[:, 0]))

    def features(self, action: Tensor) -> Tensor:
        if not self.one_hot:
            return super().features(action)
        index = action.reshape(-1, 1, self.heads).long() - self.low
        return (index == self.table).all(2).float()


class Gaussian(Actions):
    """A diagonal Gaussian in units where the box is [-1, 1]. The environment gets it clipped."""

    def __init__(self, field: Field, no_bound: float) -> None:
        super().__init__(field)
        self.parameter_size = self.noise_size = self.feature_size = field.size
        low, high = (bound.ravel() for bound in field.bounds())
        bounded = field.bounded(no_bound).ravel()
        near, far = np.where(bounded, low, 0), np.where(bounded, high, 0)
        centre = np.where(bounded, (near + far) / 2, np.clip(0, low + 1, high - 1))
        radius = np.where(bounded & (far > near), (far - near) / 2, 1)
        # float32 would overstep a float64 bound such as 0.1, and skip large integers.
        wide = np.dtype(field.dtype).kind in "iu" and np.abs([near, far]).max() > EXACT_IN_FLOAT32
        precision = np.float64 if field.dtype == "float64" or wide else np.float32
        largest = np.finfo(precision).max
        self.centre = _constant(centre.astype(precision))
        self.radius = _constant(radius.astype(precision))
        self.low = _constant(low.clip(-largest, largest).astype(precision))
        self.high = _constant(high.clip(-largest, largest).astype(precision))
        self.reach = _constant(np.where(bounded, 1.2, np.inf).astype(np.float32))
        self.log_std = nn.Parameter(torch.full((field.size,), -0.5))

    def sample(self, parameters: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        return parameters + self.log_std.exp() * noise

    def measure(
        self, parameters: Tensor, mask: Tensor | None, sample: Tensor
    ) -> tuple[Tensor, Tensor]:
        normaliser = (self.log_std + 0.5 * math.log(2 * math.pi)).sum()
        distance = ((sample - parameters) * (-self.log_std).exp()).square().sum(1)
        return -0.5 * distance - normaliser, (normaliser + 0.5 * self.field.size).expand_as(
            distance
        )

    def relaxed(self, parameters: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        clipped = self.features(self.to_environment(self.sample(parameters, mask, noise)))
        return parameters + (clipped - parameters).detach()

    def continuous(self) -> list[bool]:
        return [True] * self.feature_size

    def limit_noise(self, progress: float) -> None:
        late = max(0, (progress - QUIETEN_FROM) / (1 - QUIETEN_FROM))
        self.log_std.data.clamp_(max=late * math.log(FINAL_STD))

    def to_environment(self, sample: Tensor) -> Tensor:
        action = torch.minimum(
            torch.maximum(self.centre + self.radius * sample, self.low), self.high
        )
        if not self.dtype.is_floating_point:
            action = action.round()
        return action.reshape(-1, *self.field.shape).to(self.dtype)

    def features(self, action: Tensor) -> Tensor:
        flat = action.reshape(-1, self.field.size).to(self.centre.dtype)
        return ((flat - self.centre) / self.radius).float().clamp(-LIMIT, LIMIT)


class Mixed(Actions):
    """Independent parts, some of them boxes. A sample holds theirs end to end, all as floats."""

    def __init__(self, field: Field, parts: list[Actions]) -> None:
        super().__init__(field)
        self.parts, self.modules_of_parts = parts, nn.ModuleList(parts)
        self.sizes = [part.parameter_size for part in parts]
        self.parameter_size = self.noise_size = sum(self.sizes)
        self.feature_size = sum(part.feature_size for part in parts)
        self.sample_sizes = [1 if isinstance(p, JointCategorical) else p.field.size for p in parts]

    def _masks(self, mask: Tensor | None) -> Sequence[Tensor | None]:
        sizes = [sum(part.field.choices()) for part in self.parts]
        ends = itertools.accumulate(sizes)
        return [
            mask[:, end - size : end] if mask is not None and size else None
            for size, end in zip(sizes, ends, strict=True)
        ]

    def _samples(self, sample: Tensor) -> list[Tensor]:
        pairs = zip(self.parts, sample.split(self.sample_sizes, 1), strict=True)
        return [own if isinstance(part, Gaussian) else own.long() for part, own in pairs]

    def _each(
        self, parameters: Tensor, mask: Tensor | None, noise: Tensor
    ) -> Iterator[tuple[Actions, Tensor, Tensor | None, Tensor]]:
        means, noises = parameters.split(self.sizes, 1), noise.split(self.sizes, 1)
        return zip(self.parts, means, self._masks(mask), noises, strict=True)

    def sample(self, parameters: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        each = self._each(parameters, mask, noise)
        return torch.cat([part.sample(own, m, n).float() for part, own, m, n in each], 1)

    def relaxed(self, parameters: Tensor, mask: Tensor | None, noise: Tensor) -> Tensor:
        each = self._each(parameters, mask, noise)
        return torch.cat([part.relaxed(own, m, n) for part, own, m, n in each], 1)

    def continuous(self) -> list[bool]:
        return [flag for part in self.parts for flag in part.continuous()]

    def measure(
        self, parameters: Tensor, mask: Tensor | None, sample: Tensor
    ) -> tuple[Tensor, Tensor]:
        split, samples = parameters.split(self.sizes, 1), self._samples(sample)
        each = zip(self.parts, split, self._masks(mask), samples, strict=True)
        measured = [torch.stack(part.measure(own, m, s)) for part, own, m, s in each]
        log_probability, entropy = torch.stack(measured).sum(0)
        return log_probability, entropy

    def excess(self, parameters: Tensor) -> Tensor:
        pairs = zip(self.parts, parameters.split(self.sizes, 1), strict=True)
        return torch.cat([part.excess(own) for part, own in pairs], 1)

    def limit_noise(self, progress: float) -> None:
        for part in self.parts:
            part.limit_noise(progress)

    def to_environment(self, sample: Tensor) -> Tensor:
        pairs = zip(self.parts, self._samples(sample), strict=True)
        rows = [part.to_environment(own).reshape(-1, part.field.size) for part, own in pairs]
        return torch.cat([row.to(self.dtype) for row in rows], 1)

    def features(self, action: Tensor) -> Tensor:
        pairs = zip(self.parts, self.field.spans(), strict=True)
        return torch.cat([part.features(action[:, span]) for part, (_, span) in pairs], 1)


def make_actions(
    field: Field, one_hot: bool = True, joint: int = 0, no_bound: float = NO_BOUND
) -> Actions:
    """An action of at most `joint` combinations is one choice."""
    if field.kind == "box" and field.parts:
        return Mixed(field, [make_actions(p, one_hot, joint, no_bound) for p in field.parts])
    if field.kind == "box":
        return Gaussian(field, no_bound)
    if field.size > 1 and math.prod(field.choices()) <= joint:
        return JointCategorical(field, one_hot)
    return Categorical(field, one_hot)
