"""What passes between a run and its environments beside frames: calls, and numbers from `info`."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from believer.errors import BelieverError
from believer.spec import as_array

MAX_NAMES = 256  # An environment may put an episode's id in its keys.
_NUMBERS = frozenset([int, float, bool, np.float32, np.float64, np.int32, np.int64, np.bool_])

Sums = dict[str, list[Any]]  # For each name, a total and a count.


class Call(NamedTuple):
    """A method to call or an attribute to read or set. Its values are packed, so it is JSON."""

    name: str
    arguments: list[Any]
    keywords: dict[str, Any]
    sets: bool = False  # The attribute, to the one argument.

    def on(self, layers: Iterable[Any]) -> Any:
        """Make it on the first of an environment's `layers` that has the name. Packs the result."""
        owners = [layer for layer in layers if hasattr(layer, self.name)]
        if not owners:
            raise BelieverError(f"the environment has no method or attribute {self.name!r}")
        arguments = [unpack(argument) for argument in self.arguments]
        if self.sets:
            # Some wrappers pass a read on to what they wrap, and none passes on a write.
            holders = [owner for owner in owners if self.name in getattr(owner, "__dict__", ())]
            return setattr((holders or owners[-1:])[0], self.name, *arguments)
        member = getattr(owners[0], self.name)
        if callable(member) or arguments or self.keywords:
            member = member(*arguments, **{k: unpack(v) for k, v in self.keywords.items()})
        return pack(member)


def pack(value: Any) -> Any:
    """Plain data as JSON, from which `unpack` gets its types back. A tensor becomes an array."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping):
        return {"dict": [[pack(key), pack(part)] for key, part in value.items()]}
    if isinstance(value, list | tuple):
        return {"tuple" if isinstance(value, tuple) else "list": list(map(pack, value))}
    if hasattr(value, "shape") and (array := as_array(value)).dtype.kind in "biuf":
        return {"array": array.tolist(), "dtype": array.dtype.name}
    raise BelieverError(
        f"a {type(value).__name__} cannot pass to or from an environment, which may be in another "
        "process; use numbers, text, arrays, and lists, tuples or dicts of them"
    )


def unpack(packed: Any) -> Any:
    match packed:
        case {"dict": pairs}:
            return {unpack(key): unpack(part) for key, part in pairs}
        case {"tuple": parts}:
            return tuple(map(unpack, parts))
        case {"list": parts}:
            return list(map(unpack, parts))
        case {"array": values, "dtype": dtype}:
            return np.array(values, dtype)
    return packed


class Tally:
    """Adds up the finite numbers in infos, by name. Nested keys are joined by slashes."""

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self._ignored, self._sums = ignored, Sums()

    def add(self, info: Mapping[Any, Any], prefix: str = "") -> None:
        """The info of one environment's step."""
        for key, value in info.items():
            if key in self._ignored:
                continue
            if type(value) in _NUMBERS or _is_lone_number(value):
                if math.isfinite(value):
                    self.count(f"{prefix}{key}", float(value), 1)
            elif isinstance(value, dict):
                self.add(value, f"{prefix}{key}/")

    def add_batch(self, info: Mapping[Any, Any], lanes: np.ndarray, prefix: str = "") -> None:
        """The info of a vector environment's step, in the `lanes` that a mask names."""
        for key, value in info.items():
            if key in self._ignored or str(key).startswith(("_", "final_")):
                continue
            own = lanes & as_array(info[f"_{key}"]) if f"_{key}" in info else lanes
            if isinstance(value, Mapping):
                self.add_batch(value, own, f"{prefix}{key}/")
            elif getattr(value, "shape", None) == lanes.shape:
                if (numbers := as_array(value)[own]).dtype.kind in "biuf":
                    finite = numbers[np.isfinite(numbers)]
                    self.count(f"{prefix}{key}", float(finite.sum(dtype=float)), len(finite))
            elif own.any():
                self.add({key: value}, prefix)

    def count(self, name: str, total: float, count: int) -> None:
        if sums := self._sums.get(name):
            sums[0] += total
            sums[1] += count
        elif count and len(self._sums) < MAX_NAMES:
            self._sums[name] = [total, count]

    def take(self) -> Sums:
        sums, self._sums = self._sums, {}
        return sums


def _is_lone_number(value: Any) -> bool:
    return getattr(value, "shape", None) == () and as_array(value).dtype.kind in "biuf"
