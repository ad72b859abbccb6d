"""From the arguments of `act`, in the environment's own forms, to a step."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from believer.deploy.errors import InvalidRequest
from believer.deploy.session.step import Step, checked_lanes
from believer.deploy.session.tensors import Formats
from believer.spec import Field, ModelSpec


class Encoder:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.formats = Formats(spec)
        self._fields = list(zip(spec.observation, self.formats.observation, strict=True))
        self._mask_field = spec.mask_path and spec.action.model_copy(
            update={"path": spec.mask_path}
        )

    def encode(
        self,
        leading: tuple[int, ...],
        observation: Any,
        first: Any,
        lanes: Any,
        executed: Any,
        mask: Any,
    ) -> Step:
        """`leading` holds the session's lanes, or nothing where values have no axis of lanes."""
        formats = self.formats
        if lanes is not None:
            lanes = np.asarray(lanes)
            if lanes.ndim != 1 or not lanes.size or lanes.dtype.kind not in "iu":
                raise InvalidRequest("lanes must be a list of one or more lane numbers")
            lanes, leading = checked_lanes(lanes, leading[0]), lanes.shape
        tensors = []
        for field, format in self._fields:
            value = _pick(field, observation, bool(leading)) if field.path else observation
            tensors.append(format.encode(value, leading))
        step = Step(leading[0] if leading else 1, tensors)
        step.lanes = lanes
        if first is not None and 1 in (flags := formats.first.encode(first, leading)):
            step.first = flags
        if executed is not None:
            packed = _naming("executed", self.spec.action.pack, executed, leading)
            step.executed = formats.action.encode(packed, leading)
        if mask is None and self._mask_field:
            mask = _pick(self._mask_field, observation, bool(leading))
        if mask is not None or formats.mask:
            step.mask = self._encode_mask(mask, leading)
        return step

    def _encode_mask(self, mask: Any, leading: tuple[int, ...]) -> bytes:
        format = self.formats.mask_format(given=mask is not None)
        if self.spec.action.parts:
            mask = _naming("mask", self.spec.action.flat_mask, mask)
        # Gymnasium gives a MultiDiscrete mask as a tuple, with an array for each element.
        if isinstance(mask, tuple) and self.spec.action.kind == "multi_discrete":
            parts = [format.cast(part) for part in _leaves(mask)]
            if parts and all(part.ndim and part.shape[:-1] == leading for part in parts):
                mask = np.concatenate(parts, axis=-1)
        return format.encode(mask, leading)


def _naming(name: str, flatten: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return flatten(*arguments)
    except ValueError as error:
        raise InvalidRequest(f"{name} does not fit the action: {error}") from None


def _pick(field: Field, observation: Any, batched: bool) -> Any:
    try:
        if batched and isinstance(observation, list) and isinstance(field.path[0], str):
            return [field.pick(one) for one in observation]
        return field.pick(observation)
    except KeyError, IndexError, TypeError:
        has = f"; it has {list(observation)}" if isinstance(observation, Mapping) else ""
        raise InvalidRequest(f"the model needs observation{field.subscripts}{has}") from None


def _leaves(nested: Any) -> list[Any]:
    if isinstance(nested, tuple):
        return [leaf for part in nested for leaf in _leaves(part)]
    return [nested]
