"""Turns the arrays of an observation or state into centred numbers, inside the model.

Quantities become standardised *scalars*, and categories become *indicators*, one for each pair of
element and value. readings.py says which is which.
"""

import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from believer.spec import Field, Frozen
from believer.train.agent import readings
from believer.train.agent.readings import IMAGES, Reading, asked_for, image_axis

MIN_CATEGORY_STD = 0.25  # Rare categories are amplified, but only so far.
LIMIT = 10.0  # Standard deviations.
FAR = 2**12  # Spreads from zero. Further out, float32 keeps too few digits of an element's changes.
LARGE = 2**16  # Below this, float32 serves for a whole number, and for one that has not changed.
SQUARABLE = 1e-17, 1e15  # The magnitudes whose variance float32 can hold.


class FeatureCounts(Frozen):
    scalars: int
    indicators: int

    @property
    def size(self) -> int:
        return self.scalars + self.indicators


class FeatureLayout(FeatureCounts):
    readings: tuple[Reading, ...] = ()  # For each field. With none, shapes say which are images.
    shifted: bool = False  # Some element has an origin or a unit of its own.


def has_images(
    fields: Sequence[Field], read: Mapping[str, str] | None = None, role: str = "observation"
) -> bool:
    """As far as the spaces and the setting `read` can tell."""
    return any(readings.may_be_image(f, asked_for(read or {}, role, f)) for f in fields)


class Features(nn.Module):
    """Maps one [B, *shape] tensor for each field to [B, size]. Image fields are passed over.

    The other fields, `flat`, are joined into one row of elements. An element that float32 would
    blur is first taken as (x − origin) / unit, and `raw`, `value`, `mean` and `usual` count so too.
    """

    element: Tensor  # [size] where in the flattened fields each feature reads.
    value: Tensor  # [indicators] NaN in a spare slot.
    mean: Tensor
    variance: Tensor
    floor: Tensor  # [size] the least standard deviation.
    gain: Tensor
    usual: Tensor  # [elements] the commonest value of each categorical element, else NaN.
    origin: Tensor  # [elements] float64, and 0 for nearly all.
    unit: Tensor  # [elements] float64, and 1 for nearly all.

    def __init__(self, fields: Sequence[Field], counts: FeatureLayout) -> None:
        super().__init__()
        self.fields = tuple(fields)
        self.counts = counts
        self.size = counts.size
        self.readings: tuple[Reading, ...] = counts.readings or tuple(
            "numbers" if image_axis(field) is None else "image" for field in fields
        )
        self.flat = {at: f for at, f in enumerate(fields) if self.readings[at] not in IMAGES}
        # Some field needs an encoder with weights.
        self.leaves_some = len(self.flat) < len(fields) or "lookup" in self.readings
        self._may_meet_more = any(  # Whether a value could turn up that has no indicator.
            reading == "categories"
            and (field.kind == "box" or sum(field.choices()) > readings.MAX_INDICATORS)
            for field, reading in zip(fields, self.readings, strict=True)
        )
        self.register_buffer("element", torch.zeros(self.size, dtype=torch.long))
        self.register_buffer("value", torch.full((counts.indicators,), torch.nan))
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("variance", torch.ones(self.size))
        self.register_buffer("floor", torch.full((self.size,), MIN_CATEGORY_STD))
        self.register_buffer("gain", torch.ones(self.size))
        elements = sum(field.size for field in self.flat.values())
        self.register_buffer("usual", torch.full((elements,), torch.nan))
        self.register_buffer("origin", torch.zeros(elements).double(), counts.shifted)
        self.register_buffer("unit", torch.ones(elements).double(), counts.shifted)

    def forward(self, arrays: Sequence[Tensor]) -> Tensor:
        return self.standardise(self.raw(arrays))

    @property
    def scale(self) -> Tensor:
        return self.gain / torch.maximum(self.variance.sqrt(), self.floor)

    def standardise(self, raw: Tensor, chosen: Tensor | None = None) -> Tensor:
        """`raw` holds every feature, or only the `chosen` ones."""
        mean, scale = (each if chosen is None else each[chosen] for each in (self.mean, self.scale))
        return ((raw - mean) * scale).clamp(-LIMIT, LIMIT)

    def flatten(self, arrays: Sequence[Tensor]) -> Tensor:
        """The elements, [B, elements] float32."""
        parts = [arrays[at].reshape(-1, field.size) for at, field in self.flat.items()]
        if self.counts.shifted:
            origins = self.origin.split([field.size for field in self.flat.values()])
            shifted = torch.cat(list(map(shift, parts, origins, strict=True)), 1) / self.unit
            return shifted.clamp(-SQUARABLE[1], SQUARABLE[1]).float()
        return torch.cat([part.float() for part in parts], 1) if parts[1:] else parts[0].float()

    def raw(self, arrays: Sequence[Tensor]) -> Tensor:
        if not self.size:
            return self.mean.new_zeros(arrays[0].shape[0], 0)
        picked = self.flatten(arrays).index_select(1, self.element)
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
        if not len(spare) and not self._may_meet_more:
            return
        elements, flat = self.element[scalars:], self.flatten(arrays)
        matches = (flat.index_select(1, elements) == self.value).float()
        known = torch.zeros_like(flat).index_add_(1, elements, matches)
        unusual = (flat != self.usual) & ~self.usual.isnan()
        rows, columns = ((known == 0) & unusual).nonzero(as_tuple=True)
        unseen = torch.stack([columns.float(), flat[rows, columns]], 1).unique(dim=0)
        if len(unseen) > len(spare):
            self._warn_of_no_room(unseen[len(spare) :, 0].long())
            unseen = unseen[: len(spare)]
        elements[spare[: len(unseen)]] = unseen[:, 0].long()
        self.value[spare[: len(unseen)]] = unseen[:, 1]

    def _warn_of_no_room(self, elements: Tensor) -> None:
        lost = elements[~torch.isin(elements, self.element[: self.counts.scalars])]
        if len(lost) and self._may_meet_more:
            owners = [field for field in self.flat.values() for _ in range(field.size)]
            field, self._may_meet_more = owners[int(lost[0])], False
            name = ".".join(map(str, field.path)) or f"the {field.dtype}{list(field.shape)} input"
            warnings.warn(
                f"{name} takes more values than random play left room for, and the new ones read "
                "alike; raise collect.frames, or read it as numbers with --set read.NAME=numbers",
                stacklevel=1,
            )


def shift(values: Tensor, origin: Tensor) -> Tensor:
    """`values` − `origin` in float64, exactly where they are integers that float64 cannot hold."""
    if values.dtype == torch.int64:
        return (values - origin.long()).double()
    return values.double() - origin


def fit_features(
    fields: Sequence[Field],
    arrays: Sequence[Tensor],
    standardise: bool,
    read: Mapping[str, str] | None = None,
    role: str = "observation",
) -> Features:
    """Choose the features of `fields` from a sample, and measure their statistics."""
    chosen: list[Reading] = []
    scalars: list[int] = []
    pairs: readings.Pairs = []
    rulers: list[Tensor] = []
    arrays, start = [array.cpu() for array in arrays], 0
    for field, array in zip(fields, arrays, strict=True):
        asked = asked_for(read or {}, role, field)
        if image := readings.image_reading(field, array.numpy(), asked):
            chosen.append(image)
            continue
        values = array.reshape(-1, field.size)
        origin, unit = ruler = _ruler(values, standardise)
        values = (
            shift(values, origin) / unit if (origin != 0).any() or (unit != 1).any() else values
        ).float()
        asked = asked or (None if standardise else "numbers")
        reading, own = readings.flat_reading(field, values.numpy(), origin.numpy(), asked)
        pairs += [(start + element, value) for element, value in own]
        scalars += range(start, start + field.size * (reading != "categories"))
        chosen.append(reading)
        rulers.append(
            torch.cat([ruler, values.mode(0).values[None] if own else torch.nan * unit[None]])
        )
        start += field.size

    origin, unit, usual = torch.cat([torch.zeros(3, 0).double(), *rulers], 1)
    shifted = bool((origin != 0).any() or (unit != 1).any())
    layout = FeatureLayout(
        scalars=len(scalars), indicators=len(pairs), readings=tuple(chosen), shifted=shifted
    )
    features = Features(fields, layout)
    if not features.size:
        return features
    features.element[:] = torch.tensor(scalars + [element for element, _ in pairs])
    features.value[:] = torch.tensor([value for _, value in pairs])
    features.origin[:], features.unit[:], features.usual[:] = origin, unit, usual
    if not standardise:
        largest = features.flatten(arrays).abs().max().clamp_min(1e-6)
        features.floor[:], features.variance[:] = largest, 0
        return features
    raw = features.raw(arrays)
    features.mean[:], features.variance[:] = raw.mean(0), raw.var(0, correction=0)
    whole = (raw == raw.round()).all(0)
    fine = torch.maximum(0.003 * features.variance.sqrt(), 1e-5 * features.mean.abs())
    features.floor[:] = torch.where(whole, features.floor, fine.clamp_min(1e-18))
    return features


def _ruler(values: Tensor, standardise: bool) -> Tensor:
    """The origin and the unit [2, size] in which float32 can hold `values` [N, size]."""
    ruler = torch.tensor([[0.0], [1.0]]).double().repeat(1, values.shape[1])
    if not standardise or values.itemsize == 1:
        return ruler
    centre = values[0].double()
    reach, size = shift(values, centre).abs().amax(0), centre.abs()
    changes = (reach > 1e-13 * size) & values.is_floating_point()  # Less is rounding.
    far = (size > FAR * reach) & (changes | (size >= LARGE))
    ruler[0, far] = centre[far]
    reach = torch.where(far, reach, reach + size)
    extreme = (reach > SQUARABLE[1] / FAR) | ((reach > 0) & (reach < SQUARABLE[0]))
    ruler[1, extreme] = reach[extreme]
    return ruler
