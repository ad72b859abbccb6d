"""Gymnasium spaces as flat lists of fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from believer.errors import BelieverError
from believer.spec import Field, Kind

Path = tuple[str | int, ...]

_ARRAYS = "Box, Discrete, MultiDiscrete or MultiBinary"


def fields_of(
    space: spaces.Space, role: str, *, without: Sequence[Path] = (), path: Path = ()
) -> tuple[Field, ...]:
    """The leaves of a space, other than those at or below the paths in `without`."""
    if path in without:
        return ()
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return tuple(
            field
            for key, part in parts_of(space)
            for field in fields_of(part, role, without=without, path=(*path, key))
        )
    field = _leaf(space, path)
    if field is None:
        raise BelieverError(
            f"{label(role, path)} is a {type(space).__name__} space, which is not supported; "
            f"use {_ARRAYS}, or a Dict or Tuple of them"
        )
    return (field,) if field.size else ()


def action_field(space: spaces.Space) -> Field:
    if parts_of(space):
        return _packed(fields_of(space, "action"), space)
    field = _leaf(space, ())
    if field is None or not field.size:
        raise BelieverError(
            f"the action is a {type(space).__name__} space, which is not supported; "
            f"use a {_ARRAYS} with at least one element, or a Dict or Tuple of them"
        )
    return field


def _packed(parts: tuple[Field, ...], space: spaces.Space) -> Field:
    """One row for all the parts of an action, in a type that holds each of them exactly."""
    _check_rebuildable(space, ())
    low, high = (np.concatenate([p.bounds()[end].ravel() for p in parts]) for end in (0, 1))
    kind: Kind = "box" if any(part.kind == "box" for part in parts) else "multi_discrete"
    narrow = all(
        np.can_cast(part.dtype, "float32")
        or (part.kind != "box" and np.abs(part.bounds()).max() < 2**24)
        for part in parts
    )
    dtype = "int64" if kind != "box" else "float32" if narrow else "float64"
    return Field(
        kind=kind, dtype=dtype, shape=low.shape, low=_compact(low), high=_compact(high), parts=parts
    )


def _check_rebuildable(space: spaces.Space, path: Path) -> None:
    for key, part in parts_of(space):
        is_named = isinstance(key, str) or isinstance(space, spaces.Tuple)
        if not (is_named and fields_of(part, "action")):
            raise BelieverError(
                f"{label('action', (*path, key))} must not be empty, and keys must be text"
            )
        _check_rebuildable(part, (*path, key))


def space_of(field: Field) -> spaces.Space:
    """The space that a field was read from."""
    dtype = np.dtype(field.dtype).type
    low, high = field.bounds()
    match field.kind:
        case "discrete":
            return spaces.Discrete(field.choices()[0], start=int(low))
        case "multi_discrete":
            return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
        case "multi_binary":
            return spaces.MultiBinary(field.shape)
    if issubclass(dtype, np.integer):  # As floats, the widest bounds round out of range.
        low, high = (bound.clip(-(2.0**62), 2.0**62) for bound in (low, high))
    return spaces.Box(low.astype(dtype), high.astype(dtype), field.shape, dtype)


def parts_of(space: spaces.Space) -> list[tuple[Any, spaces.Space]]:
    """The keys and subspaces of a Dict or Tuple. Other spaces have none."""
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else []


def label(role: str, path: Path) -> str:
    return ".".join([role, *map(str, path)])


def describe(field: Field) -> str:
    if field.parts:
        return "; ".join(f"{describe(part)} at {part.subscripts}" for part in field.parts)
    kind = field.kind.title().replace("_", "")
    span = f"from {min(field.low):g} to {max(field.high):g}"
    return f"a {kind} of shape {field.shape} {span}"


def interchangeable(one: Field, other: Field, *, strict: bool = False) -> bool:
    """Whether values of one field can stand for the other's. A box's bounds count if `strict`."""
    one_s, other_s = ([(p.kind, p.shape, p.path) for p in f.parts] for f in (one, other))
    if (one.kind, one.shape, one_s) != (other.kind, other.shape, other_s):
        return False
    return (one.kind == "box" and not strict) or np.allclose(one.bounds(), other.bounds())


def _leaf(space: spaces.Space, path: Path) -> Field | None:
    kind: Kind
    low: Any
    high: Any
    match space:
        case spaces.Box():
            kind, low, high = "box", space.low, space.high
        case spaces.Discrete():
            kind, low, high = "discrete", space.start, int(space.start) + int(space.n) - 1
        case spaces.MultiDiscrete():
            kind, low, high = "multi_discrete", space.start, space.start + (space.nvec - 1)
        case spaces.MultiBinary():
            kind, low, high = "multi_binary", 0, 1
        case _:
            return None
    return Field(
        path=path,
        kind=kind,
        dtype=np.dtype(space.dtype).name,
        shape=space.shape or (),
        low=_compact(low),
        high=_compact(high),
    )


def _compact(bound: Any) -> tuple[float, ...]:
    values = np.asarray(bound, np.float64).ravel()
    return tuple((values[:1] if (values == values[:1]).all() else values).tolist())
