"""Arrays on the wire: casting what callers give, and checking what arrives."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from believer.deploy.errors import InvalidRequest
from believer.spec import Field, ModelSpec, as_array
from believer.v1 import agent_pb2 as pb

if sys.byteorder != "little":
    raise ImportError("believer.deploy needs a little-endian machine")

VALUES_AT_ONCE = 4096  # Python's numbers are slow to make, and other threads wait meanwhile.


class Format:
    """The type, shape and allowed values of one lane's row of a tensor."""

    def __init__(self, name: str, field: Field) -> None:
        self.name = name
        self.dtype = np.dtype(field.dtype)
        self.shape = field.shape
        self.row_bytes = field.size * self.dtype.itemsize
        self.size = field.size
        self._bounds = None if field.kind == "box" else field.bounds()
        if self.dtype.kind == "b":
            self._bounds = np.zeros(self.shape), np.ones(self.shape)
        # In a row of floats, the parts of an action that are not.
        self._whole_parts = [
            (Format(name + part.subscripts, part), span)
            for part, span in field.spans()
            if self.dtype.kind == "f" and np.dtype(part.dtype).kind != "f"
        ]
        # Any integer is a valid reading of a box, so images need no check.
        self.needs_check = self._bounds is not None or self.dtype.kind == "f"

    def encode(self, value: Any, leading: tuple[int, ...]) -> bytes:
        """The bytes of a caller's `value`, which must have shape `leading + shape`."""
        if type(value) is not np.ndarray or value.dtype != self.dtype:
            value = self.cast(value)
        if value.shape != leading + self.shape:
            raise InvalidRequest(
                f"{self.name} has shape {value.shape}, expected {leading + self.shape}"
            )
        return value.tobytes()

    def cast(self, value: Any) -> np.ndarray:
        """`value` in this type. Floats may round, but an integer never wraps or truncates."""
        try:
            array = as_array(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InvalidRequest(f"{self.name} is not an array: {error}") from None
        if array.dtype == self.dtype:
            return array
        if array.dtype.kind not in "biuf":
            raise InvalidRequest(f"{self.name} must be numbers, got {type(value).__name__}")
        with np.errstate(invalid="ignore", over="ignore"):
            result = array.astype(self.dtype)
        if self.dtype.kind != "f" and (changed := result != array).any():
            raise InvalidRequest(
                f"{self.name} holds {array[changed][0]}, which {self.dtype} cannot represent"
            )
        return result

    def unpack(self, tensor: pb.Tensor, lanes: int) -> bytes:
        """The bytes of a tensor of `lanes` rows that arrived in either form."""
        data = tensor.data
        if tensor.values:
            if data:
                raise InvalidRequest(f"{self.name} has both data and values: set one")
            if len(tensor.values) != lanes * self.size:
                raise self._wrong_size(len(tensor.values), "values", lanes, self.size)
            return self.cast(to_array(tensor.values, np.float64)).tobytes()
        if len(data) != lanes * self.row_bytes:
            raise self._wrong_size(len(data), "bytes", lanes, self.row_bytes)
        return data

    def array(self, data: bytes | bytearray | memoryview) -> np.ndarray:
        """A view of `data`, [lanes, *shape]."""
        return np.ndarray((len(data) // self.row_bytes, *self.shape), self.dtype, data)

    def check(self, rows: np.ndarray) -> None:
        """Refuse NaN, infinity and unknown categories. A box may exceed its bounds."""
        if self._bounds is None:
            if self.dtype.kind == "f" and not all_finite(rows):
                raise InvalidRequest(f"{self.name} holds NaN or infinity")
            for part, span in self._whole_parts:
                part.check(part.cast(rows[:, span]).reshape(-1, *part.shape))
            return
        numbers = rows.view(np.uint8) if self.dtype.kind == "b" else rows
        low, high = self._bounds
        known = (numbers >= low) & (numbers <= high)
        if not all_true(known):
            place = tuple(np.argwhere(~known)[0])
            raise InvalidRequest(
                f"{self.name} holds {numbers[place]}, outside its categories "
                f"{low[place[1:]]:.0f} to {high[place[1:]]:.0f}"
            )

    def _wrong_size(self, found: int, unit: str, lanes: int, per_lane: int) -> InvalidRequest:
        return InvalidRequest(
            f"{self.name} has {found} {unit}, expected {lanes * per_lane} for "
            f"{self.dtype}{[lanes, *self.shape]}"
        )


class Formats:
    """The format of every tensor in a model's steps."""

    def __init__(self, spec: ModelSpec) -> None:
        self.observation = [Format(field.name, field) for field in spec.observation]
        self.action = Format("executed", spec.action)
        self.first = Format("first", _plain("bool"))
        self.mask = Format("mask", _plain("bool", spec.mask_size)) if spec.masked else None
        if spec.masked:
            self._mask_starts = np.cumsum([0, *spec.action.choices()[:-1]])
        # The outputs that a step may ask for beside its action.
        self.extras = {
            name: Format(name, _plain(dtype, *shape))
            for name, (dtype, shape) in spec.belief_outputs().items()
        }
        self._belief = tuple(self.extras)

    def mask_format(self, given: bool) -> Format:
        """For a step that has a mask or needs one. It must be both."""
        if self.mask is None:
            raise InvalidRequest("this model was trained without action masks, and takes none")
        if not given:
            raise InvalidRequest(
                "this model was trained with action masks: give a mask with each step"
            )
        return self.mask

    def check_choices(self, mask: np.ndarray) -> None:
        if not all_true(np.logical_or.reduceat(mask, self._mask_starts, axis=1)):
            raise InvalidRequest("the mask allows no action: each element needs a choice")

    def belief(self) -> tuple[str, ...]:
        """The extras of a step that asks for the belief."""
        if not self._belief:
            raise InvalidRequest("this model has no belief to return")
        return self._belief


def to_array(repeated: Sequence[float], dtype: type) -> np.ndarray:
    """A repeated field of a message."""
    array: np.ndarray = np.empty(len(repeated), dtype)
    for start in range(0, len(array), VALUES_AT_ONCE):
        array[start : start + VALUES_AT_ONCE] = repeated[start : start + VALUES_AT_ONCE]
    return array


def _plain(dtype: str, *shape: int) -> Field:
    return Field(kind="box", dtype=dtype, shape=shape, low=(-math.inf,), high=(math.inf,))


def all_true(flags: np.ndarray) -> bool:
    # For the small arrays of a step, this is several times faster than `flags.all()`.
    return 0 not in flags.tobytes()


def all_finite(array: np.ndarray) -> bool:
    return all_true(np.isfinite(array))
