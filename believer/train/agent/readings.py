"""How each field of an observation or state is read: from its space, its values and `read`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from believer.envs.discovery.spaces import label
from believer.errors import BelieverError
from believer.spec import Field

# "both" is categories and numbers. A "lookup" is a number, and a learned vector for each value.
# A "levelled image" has its own zero and unit for each channel.
Reading = Literal["numbers", "categories", "both", "lookup", "image", "levelled image"]
IMAGES = ("image", "levelled image")
Pairs = list[tuple[int, float]]  # Element and value. NaN makes a spare slot.

MIN_IMAGE_SIDE = 24
MAX_TABLE = 16_384  # Elements. A larger array is too costly to read number by number.
FAINT_LINE, FAINT_CHANNEL = 1 / 256, 1 / 16  # Of the range, and of the largest magnitude.
MAX_CATEGORIES = 32  # An integer array that takes more values than this holds quantities.
MAX_INDICATORS = 2048  # For one field; the commonest are kept.
SMALL_FIELD = 64  # A small integer array may hold counts or categories, so it is given as both.
EXACT_IN_FLOAT32 = 2**24


def asked_for(read: Mapping[str, str], role: str, field: Field) -> str | None:
    """What the setting `read` says of a field, or of the nearest dict or tuple around it."""
    names = (label(role, field.path[:depth]) for depth in range(len(field.path), -1, -1))
    return next((read[name] for name in names if name in read), None)


def check_asked(read: Mapping[str, str], **roles: Sequence[Field]) -> None:
    """Refuse a `read` that names no field, or that cannot be done."""
    named = [(role, field) for role, fields in roles.items() for field in fields]
    known = {label(role, f.path[:at]) for role, f in named for at in range(len(f.path) + 1)}
    if unknown := sorted(read.keys() - known):
        raise BelieverError(
            f"read.{unknown[0]} names no field; there is {', '.join(sorted(known))}"
        )
    for role, field in named:
        if asked_for(read, role, field) == "image" and len(field.shape) < 2:
            name = label(role, field.path)
            raise BelieverError(f"{name} has shape {field.shape}, and an image needs two axes")


def picture_axis(field: Field) -> int:
    """The first of the two axes that would be an image's sides."""
    pairs = list(itertools.pairwise(field.shape))
    sizes = [(min(pair) >= MIN_IMAGE_SIDE, pair[0] * pair[1]) for pair in pairs]
    return sizes.index(max(sizes))


def image_axis(field: Field) -> int | None:
    """The first of two axes that are long enough for an image's sides, if a box has them."""
    large = any(min(pair) >= MIN_IMAGE_SIDE for pair in itertools.pairwise(field.shape))
    return picture_axis(field) if large and field.kind == "box" else None


def may_be_image(field: Field, asked: str | None) -> bool:
    if asked:
        return asked == "image"
    if image_axis(field) is None:
        return False
    # Light and depth have a floor, so bare rows and columns without one are a table.
    bottomless = len(field.shape) == 2 and min(field.low) == -np.inf
    return not bottomless or field.size > MAX_TABLE


def channel_ranges(field: Field, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of `values` [N, *shape] at each [row, column, channel]."""
    axis = picture_axis(field)
    low, high = (
        np.moveaxis(ends.astype(np.float64), (axis, axis + 1), (0, 1)).reshape(
            *field.shape[axis : axis + 2], -1
        )
        for ends in (values.min(0), values.max(0))
    )
    return low, high


def has_faint_lines(field: Field, values: np.ndarray) -> bool:
    """Whether some row or column varies, but too little to see on its channel's scale."""
    if values.itemsize == 1:
        return False
    low, high = channel_ranges(field, values)
    visible = FAINT_LINE * (high.max((0, 1)) - low.min((0, 1)))
    lines = np.concatenate([(high - low).max(0), (high - low).max(1)])
    return bool(((lines > 0) & (lines < visible)).any())


def image_reading(field: Field, values: np.ndarray, asked: str | None) -> Reading | None:
    """How `values` [N, *shape] are read if they are images, and otherwise None."""
    if not may_be_image(field, asked):
        return None
    if values.itemsize == 1:
        return "image"
    if not asked and field.size <= MAX_TABLE and has_faint_lines(field, values):
        return None
    low, high = channel_ranges(field, values)
    ranges = (high.max((0, 1)) - low.min((0, 1)))[(high > low).any((0, 1))]
    faint = ranges < FAINT_CHANNEL * max(-low.min(), high.max())
    return "levelled image" if faint.any() else "image"


def flat_reading(
    field: Field, values: np.ndarray, origin: np.ndarray, asked: str | None
) -> tuple[Reading, Pairs]:
    """How any other field is read, from its `values` [N, size], which count from `origin`."""
    whole = np.dtype(field.dtype).kind in "iu" and field.kind != "multi_binary"
    if asked == "numbers" or not (whole or asked):
        return "numbers", []
    low, high = (bound.ravel() for bound in field.bounds())
    choices = high - low + 1
    if field.kind != "box" and choices.sum() <= MAX_INDICATORS:
        lows = low - origin
        return "categories", [
            (at, lows[at] + k) for at, n in enumerate(choices) for k in range(int(n))
        ]
    if field.kind == "box" and not asked and len(np.unique(values)) > MAX_CATEGORIES:
        return "numbers", []
    counted = [
        (count, element, float(value))
        for element, column in enumerate(values.T)
        for value, count in zip(*np.unique(column, return_counts=True), strict=True)
    ]
    # An element that never changed gets one of the spare slots if it ever does.
    varied = sorted((row for row in counted if row[0] < len(values)), reverse=True)
    pairs = sorted((element, value) for _, element, value in varied[:MAX_INDICATORS])
    spare, too_many = max(16, len(pairs) // 4), len(varied) > MAX_INDICATORS
    if whole and (asked or field.kind != "box") and choices.max() > MAX_CATEGORIES:
        # Values that were met only once tell of as many that have not been met (Good, 1953).
        more_to_come = sum(row[0] == 1 for row in varied) > spare / 2
        if too_many or more_to_come or choices.max() > EXACT_IN_FLOAT32:
            return "lookup", []
    small = field.kind == "box" and field.size <= SMALL_FIELD and not asked
    return "both" if small or too_many else "categories", pairs + [(0, np.nan)] * spare
