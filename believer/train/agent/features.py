"""Turns the arrays of an observation or state into centred numbers, inside the model.

Quantities become standardised *scalars*, and categories become *indicators*, one for each pair of
element and value. Which is which is read from the spaces and from random play.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from believer.spec import Field, Frozen

MIN_IMAGE_SIDE = 24
MAX_CATEGORIES = 32  # An integer array that takes more values than this holds quantities.
MAX_INDICATORS = 2048  # For one field; the commonest are kept.
SMALL_FIELD = 64  # A small integer array may hold counts or categories, so it is given as both.
MIN_CATEGORY_STD = 0.25  # Rare categories are amplified, but only so far.
LIMIT = 10.0  # Standard deviations.


class FeatureCounts(Frozen):
    scalars: int
    indicators: int

    @property
    def size(self) -> int:
        return self.scalars + self.indicators


def image_axis(field: Field) -> int | None:
    """The first of the two axes that make this field an image, if it is one."""
    sides = [side >= MIN_IMAGE_SIDE for side in field.shape]
    axes = [axis for axis in range(len(sides) - 1) if sides[axis] and sides[axis + 1]]
    if field.kind != "box" or not axes:
        return None
    return max(axes, key=lambda axis: field.shape[axis] * field.shape[axis + 1])


def has_images(fields: Sequence[Field]) -> bool:
    return any(image_axis(field) is not None for field in fields)


class Features(nn.Module):
    """Maps one [B, *shape] tensor for each field to [B, size]. Image fields are passed over."""

    element: Tensor  # [size] where in the flattened fields each feature reads.
    value: Tensor  # [indicators] NaN in a spare slot.
    mean: Tensor
    variance: Tensor
    floor: Tensor  # [size] the least standard deviation.
    gain: Tensor
    usual: Tensor  # [elements] the commonest value of each categorical element, else NaN.

    def __init__(self, fields: Sequence[Field], counts: FeatureCounts) -> None:
        super().__init__()
        self.fields = tuple(fields)
        self.counts = counts
        self.size = counts.size
        self.register_buffer("element", torch.zeros(self.size, dtype=torch.long))
        self.register_buffer("value", torch.full((counts.indicators,), torch.nan))
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("variance", torch.ones(self.size))
        self.register_buffer("floor", torch.full((self.size,), MIN_CATEGORY_STD))
        self.register_buffer("gain", torch.ones(self.size))
        elements = sum(field.size for field in fields if image_axis(field) is None)
        self.register_buffer("usual", torch.full((elements,), torch.nan))

    def forward(self, arrays: Sequence[Tensor]) -> Tensor:
        return self.standardise(self.raw(arrays))

    @property
    def scale(self) -> Tensor:
        return self.gain / torch.maximum(self.variance.sqrt(), self.floor)

    def standardise(self, raw: Tensor) -> Tensor:
        return ((raw - self.mean) * self.scale).clamp(-LIMIT, LIMIT)

    def raw(self, arrays: Sequence[Tensor]) -> Tensor:
        if not self.size:
            return self.mean.new_zeros(arrays[0].shape[0], 0)
        picked = _flatten(self.fields, arrays).index_select(1, self.element)
        if not self.counts.indicators:
            return picked
        if not self.counts.scalars:
            return (picked == self.value).float()
        scalars, categories = picked.split([self.counts.scalars, self.counts.indicators], 1)
        return torch.cat([scalars, (categories == self.value).float()], 1)

    @torch.no_grad()
    def adapt(self, arrays: Sequence[Tensor], rate: float) -> None:
        """Follow a changing policy: move the scalars' statistics, and admit unseen categories."""
        if scalars := self.counts.scalars:
            # One episode that runs away must not set the scale for all the others.
            reach, mean = LIMIT * self.gain[:scalars] / self.scale[:scalars], self.mean[:scalars]
            raw = self.raw(arrays)[:, :scalars].clamp(mean - reach, mean + reach)
            self.variance[:scalars].lerp_((raw - self.mean[:scalars]).square().mean(0), rate)
            self.mean[:scalars].lerp_(raw.mean(0), rate)
        spare = self.value.isnan().nonzero()[:, 0]
        if not len(spare):
            return
        elements, flat = self.element[scalars:], _flatten(self.fields, arrays)
        matches = (flat.index_select(1, elements) == self.value).float()
        known = torch.zeros_like(flat).index_add_(1, elements, matches)
        unusual = (flat != self.usual) & ~self.usual.isnan()
        rows, columns = ((known == 0) & unusual).nonzero(as_tuple=True)
        unseen = torch.stack([columns.float(), flat[rows, columns]], 1).unique(dim=0)[: len(spare)]
        elements[spare[: len(unseen)]] = unseen[:, 0].long()
        self.value[spare[: len(unseen)]] = unseen[:, 1]


def fit_features(fields: Sequence[Field], arrays: Sequence[Tensor], standardise: bool) -> Features:
    """Choose the features of `fields` from a sample, and measure their statistics."""
    flat_fields = [field for field in fields if image_axis(field) is None]
    if not flat_fields:
        return Features(fields, FeatureCounts(scalars=0, indicators=0))
    flat = _flatten(fields, arrays).cpu()
    scalars: list[int] = []
    pairs: list[tuple[int, float]] = []
    usual = flat.mode(0).values
    start = 0
    for field in flat_fields:
        values = flat[:, start : start + field.size].numpy()
        own = _indicators(field, values) if standardise else []
        pairs += [(start + element, value) for element, value in own]
        if not own or (field.kind == "box" and field.size <= SMALL_FIELD):
            scalars += range(start, start + field.size)
        if not own:
            usual[start : start + field.size] = torch.nan
        start += field.size

    features = Features(fields, FeatureCounts(scalars=len(scalars), indicators=len(pairs)))
    features.element[:] = torch.tensor(scalars + [element for element, _ in pairs])
    features.value[:] = torch.tensor([value for _, value in pairs])
    features.usual[:] = usual
    if not standardise:
        largest = flat.abs().max().clamp_min(1e-6)
        features.floor[:], features.variance[:] = largest, 0
        return features
    raw = features.raw([array.cpu() for array in arrays])
    features.mean[:], features.variance[:] = raw.mean(0), raw.var(0, correction=0)
    whole = (raw == raw.round()).all(0)
    fine = torch.maximum(0.003 * features.variance.sqrt(), 1e-5 * features.mean.abs())
    features.floor[:] = torch.where(whole, features.floor, fine.clamp_min(1e-18))
    return features


def _indicators(field: Field, values: np.ndarray) -> list[tuple[int, float]]:
    """The (element, value) pairs of one field, from its `values` [N, size]."""
    if np.dtype(field.dtype).kind not in "iu" or field.kind == "multi_binary":
        return []
    if field.kind != "box" and sum(field.choices()) <= MAX_INDICATORS:
        lows = field.bounds()[0].ravel()
        return [(at, lows[at] + k) for at, n in enumerate(field.choices()) for k in range(n)]
    if field.kind == "box" and len(np.unique(values)) > MAX_CATEGORIES:
        return []
    counted = [
        (count, element, float(value))
        for element, column in enumerate(values.T)
        for value, count in zip(*np.unique(column, return_counts=True), strict=True)
    ]
    # An element that never changed gets one of the spare slots if it ever does.
    varied = sorted((row for row in counted if row[0] < len(values)), reverse=True)
    pairs = sorted((element, value) for _, element, value in varied[:MAX_INDICATORS])
    return pairs + [(0, np.nan)] * max(16, len(pairs) // 4)


def _flatten(fields: Sequence[Field], arrays: Sequence[Tensor]) -> Tensor:
    parts = [
        array.reshape(-1, field.size).float()
        for field, array in zip(fields, arrays, strict=True)
        if image_axis(field) is None
    ]
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
