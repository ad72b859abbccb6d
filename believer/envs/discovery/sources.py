"""The places in which an environment can keep its state, its action mask and its exact belief."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import Wrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from believer.envs.discovery.baselines import BaselinesVector
from believer.envs.discovery.full_grid import FullGrid
from believer.envs.discovery.naming import AnyEnv
from believer.envs.simulator import SimulatorError
from believer.errors import BelieverError

# From an observation and its info to the value. None means that it is missing.
Reader = Callable[[Any, Mapping[str, Any]], Any]


@dataclass(frozen=True, slots=True)
class Source:
    kind: Literal["info", "obs", "shown", "attr", "grid", "none"]
    key: str = ""

    @classmethod
    def parse(cls, text: str) -> Source:
        """Read a --state option."""
        match text.split(":", 1):
            case ["info" | "obs" | "attr" as kind, key] if key:
                return cls(kind, key)
            case ["grid" | "none" as kind]:
                return cls(kind)
        raise BelieverError(f"--state takes info:KEY, obs:KEY, attr:NAME, grid or none: {text!r}")

    def reader(self, env: AnyEnv) -> Reader | None:
        """How to read this from one environment. None if it has no such place."""
        key = self.key
        if self.kind == "info":
            return lambda _, info: from_info(info, key)
        if self.kind == "obs":
            return lambda observation, _: observation
        if self.kind == "shown":  # A key of the observation that the agent sees too.
            return lambda observation, _: from_info(observation, key)
        if self.kind == "none":
            return None
        get = FullGrid.of(env) if self.kind == "grid" else attribute(env, key)
        return None if get is None else lambda _observation, _info: get()

    def __str__(self) -> str:
        return {
            "info": f'info["{self.key}"]',
            "obs": f"the observation's {self.key!r}, which the agent never sees",
            "shown": f"the observation's {self.key!r}",
            "attr": f"the environment's `{self.key}`",
            "grid": "MiniGrid's full grid",
            "none": "nowhere",
        }[self.kind]


def from_info(info: Mapping[str, Any], key: str) -> Any:
    """An entry, or None. Dots lead into nested dicts."""
    value = info.get(key)
    if value is None and "." in key:
        outer, inner = key.split(".", 1)
        return from_info(info[outer], inner) if isinstance(info.get(outer), Mapping) else None
    return value


def layers(env: AnyEnv) -> Iterator[AnyEnv]:
    """Each wrapper from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, Wrapper | VectorWrapper):
        yield from layers(env.env)


def attribute(env: AnyEnv, name: str) -> Callable[[], Any] | None:
    """A function that gives an attribute's value, or a method's result, through any wrappers."""
    for layer in layers(env):
        if hasattr(layer, name):
            member = getattr(layer, name)
            return member if callable(member) else lambda: getattr(layer, name)  # noqa: B023
    inner: Any = env.unwrapped
    has_members = isinstance(inner, SyncVectorEnv | AsyncVectorEnv | BaselinesVector)
    if has_members and all(inner.call("has_wrapper_attr", name)):
        return lambda: np.fromiter(inner.call(name), object, inner.num_envs)
    return None


def constant(env: AnyEnv, name: str) -> Any:
    """An attribute that all lanes share, or None."""
    get = attribute(env, name)
    value: Any = None if get is None else get()
    return value[0] if isinstance(env, VectorEnv) and is_per_lane(value) else value


def is_per_lane(value: Any) -> bool:
    """Whether a vector environment gave one object for each lane, rather than batched arrays."""
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object)


def lane_of(value: Any, lane: int, lanes: int) -> Any:
    """One lane's part of a vector environment's observation, state or info."""
    if isinstance(value, Mapping):
        # Beside each key of an info, Gymnasium puts `_key` to say which lanes have it.
        return {
            key: lane_of(part, lane, lanes)
            for key, part in value.items()
            if not (str(key).startswith("_") and key[1:] in value)
        }
    if isinstance(value, tuple):
        return tuple(lane_of(part, lane, lanes) for part in value)
    return None if value is None else by_lane(value, lanes)[lane]


def by_lane(value: Any, lanes: int) -> Any:
    """The value itself, once it is known to have one entry for each lane."""
    shape = (len(value),) if isinstance(value, list) else tuple(np.shape(value))
    if shape[:1] != (lanes,):
        raise SimulatorError(
            f"a vector environment of {lanes} lanes returned a value of shape {shape}; "
            "its first axis must be the lane"
        )
    return value
