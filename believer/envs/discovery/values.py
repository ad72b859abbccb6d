"""Checking what an environment returns against its fields, and finding a space that fits it."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from believer.envs.discovery.spaces import Path, label
from believer.envs.simulator import SimulatorError
from believer.spec import Field, as_array

_NUMERIC = "biuf"


class Column:
    """Turns the values of one field, from any number of lanes or steps, into a checked array.

    A box may overstep its bounds, as many environments' do. A discrete value may not, since it is
    used as an index.
    """

    def __init__(self, field: Field, role: str, owner: str = "the environment's") -> None:
        self.field = field
        self._owner = owner
        self.name = label(role, field.path)
        self._dtype = np.dtype(field.dtype)
        self._bounds = None if field.kind == "box" else field.bounds()

    def conform(self, values: Any) -> np.ndarray:
        """A new [len(values), *shape] array in the field's dtype."""
        given = _numeric(values)
        if given is None or given.shape[1:] != self.field.shape:
            given = self._reshape(values)
        if given.dtype == self._dtype:
            array = given
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                array = given.astype(self._dtype)
        if given.dtype.kind == "f" and not np.isfinite(given).all():
            raise self._fault("holds NaN or infinity")
        if array is not given:
            kept = np.isfinite(array) if self._dtype.kind == "f" else array == given
            if not kept.all():
                raise self._fault(f"holds {given[~kept][0]}, which does not fit {self._dtype}")
        if self._bounds is not None:
            outside = (array < self._bounds[0]) | (array > self._bounds[1])
            if outside.any():
                raise self._fault(f"holds {array[outside][0]}, which is outside its space")
        return array

    def _reshape(self, values: Any) -> np.ndarray:
        """Accept a lone number with or without an axis around it, and name any other misfit."""
        rows = []
        for value in values:
            row = _numeric(value)
            if row is None:
                raise self._fault(f"is not an array of numbers: {value!r:.60}")
            if row.shape != self.field.shape and not row.size == self.field.size == 1:
                raise self._fault(f"has shape {row.shape}, where {self.field.shape} is expected")
            rows.append(row.reshape(self.field.shape))
        return np.array(rows).reshape(-1, *self.field.shape)

    def _fault(self, problem: str) -> SimulatorError:
        return SimulatorError(f"{self._owner} {self.name} {problem}")


class Masks:
    """Turns action masks into one checked [B, mask_size] array."""

    def __init__(self, action: Field) -> None:
        self._action, choices = action, action.choices()
        self.size = sum(choices)
        self.starts = np.cumsum([0, *choices[:-1]])

    def conform(self, values: Any) -> np.ndarray:
        masks = _numeric(values)
        if masks is None:
            masks = _numeric([flatten_mask(value, self._action) for value in values])
        if masks is None or masks.size != len(masks) * self.size:
            raise SimulatorError(
                f"the environment's action mask must have {self.size} entries, "
                "one for each choice of each action element"
            )
        masks = masks.reshape(-1, self.size) > 0
        if not np.logical_or.reduceat(masks, self.starts, axis=1).all():
            raise SimulatorError("the environment's action mask is empty: it allows no action")
        return masks


def flatten_mask(mask: Any, action: Field) -> np.ndarray:
    """A copy of one lane's mask, which may be in parts, as a MultiDiscrete or nested action is."""
    if mask is None:
        raise SimulatorError("the environment's action mask is missing from a step")
    try:
        return _flat(action.flat_mask(mask))
    except ValueError as error:
        raise SimulatorError(f"the environment's action mask does not fit: {error}") from None


def _flat(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0]):
        return np.concatenate([_flat(part) for part in mask])
    return as_array(mask).flatten()


def infer_space(samples: Sequence[Any], path: Path = ()) -> spaces.Space:
    """The loosest space with the structure, shapes and types of some states."""
    if all(isinstance(sample, Mapping) for sample in samples):
        for key in (key for sample in samples for key in sample.keys() ^ samples[0].keys()):
            raise comes_and_goes((*path, key))
        return spaces.Dict(
            [(key, infer_space([s[key] for s in samples], (*path, key))) for key in samples[0]]
        )
    if (array := _numeric(samples)) is not None:
        dtype: Any = array.dtype
        low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return spaces.Box(low, high, array.shape[1:], dtype)
    if all(isinstance(s, tuple | list) and len(s) == len(samples[0]) for s in samples):
        parts = zip(*samples, strict=True)
        return spaces.Tuple([infer_space(part, (*path, i)) for i, part in enumerate(parts)])
    raise SimulatorError(
        f"the environment's {label('state', path)} is a {type(samples[-1]).__name__} that cannot "
        "be used: a state is numbers or arrays of fixed shape, or a dict or tuple of them"
    )


def widened(field: Field, samples: Sequence[Any]) -> Field:
    """The field in float64, if its own type would blur how these values differ."""
    given = _numeric([pick_or_none(field, sample) for sample in samples])
    if field.dtype not in ("float16", "float32") or given is None or not np.isfinite(given).all():
        return field
    given = given.astype(np.float64)
    with np.errstate(over="ignore"):
        errors = np.abs(given.astype(field.dtype) - given).max(0)
    ranges = np.ptp(given, axis=0)
    blurred = (errors > 0.01 * ranges) & (ranges > 1e-12 * np.abs(given[0]))
    return field.model_copy(update={"dtype": "float64"}) if blurred.any() else field


def pick_or_none(field: Field, value: Any) -> Any:
    try:
        return field.pick(value)
    except LookupError, TypeError:
        return None


def copy_of(value: Any) -> Any:
    """A nested value that the environment can no longer change, with its tensors as arrays."""
    if isinstance(value, Mapping):
        return {key: copy_of(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(copy_of, value))
    return as_array(value).copy() if hasattr(value, "detach") else copy.deepcopy(value)


def comes_and_goes(path: Path) -> SimulatorError:
    return SimulatorError(
        f"the environment's {label('state', path)} comes and goes: a state must have the same keys "
        "after every reset and step"
    )


def _numeric(values: Any) -> np.ndarray | None:
    """A new array, or None if they are not numbers of one shape."""
    try:
        array = np.array(values)
        if array.dtype.kind in _NUMERIC:
            return array
    except ValueError, TypeError, RuntimeError:
        pass  # Rows of different shapes, or tensors that numpy cannot read.
    try:
        array = as_array(values).copy()
    except ValueError:
        return None
    return array if array.dtype.kind in _NUMERIC else None
