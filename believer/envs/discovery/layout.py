"""What an environment shows and hides, found by looking at it and playing a few steps."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from believer.envs.discovery.full_grid import FullGrid, is_minigrid, is_mission
from believer.envs.discovery.naming import AnyEnv
from believer.envs.discovery.sources import Reader, Source, attribute, constant, lane_of
from believer.envs.discovery.spaces import Path, action_field, fields_of, label, parts_of
from believer.envs.discovery.values import (
    Column,
    Masks,
    copy_of,
    flatten_mask,
    infer_space,
    widened,
)
from believer.envs.simulator import SimulatorError
from believer.errors import BelieverError
from believer.spec import Field, Interface, as_array, nest, with_tuples

NOWHERE = Source("none")
TO_GIVE_A_STATE = (
    'Return it in info["state"] from reset and step, or define get_state(), or name its place with '
    "--state info:KEY, obs:KEY or attr:NAME"
)
_STATE_PLACES = (
    Source("info", "state"),
    Source("attr", "get_state"),
    Source("attr", "state"),
    Source("grid"),
)
_MASK_PLACES = (Source("attr", "action_masks"), Source("info", "action_mask"))
_PRIVILEGED_KEY = re.compile(
    r"((true|full|hidden|global)_)?states?|(.*_)?(critic|privileged|priv)(_.*)?", re.IGNORECASE
)
_MASK_KEYS = ("action_mask", "action_masks")
_TRIAL_STEPS = 24


@dataclass(frozen=True, slots=True)
class Layout:
    interface: Interface
    state: tuple[Field, ...]
    state_source: Source
    state_keys: dict[Path, frozenset]  # Of each dict in a state whose layout came from the data.
    mask_source: Source
    notes: list[str]
    time_limit: int | None
    reward_threshold: float | None
    step_seconds: float  # A typical step on the clock,
    step_cpu_seconds: float  # and on this process's processor.
    team: int = 1  # The lanes that one environment has.


def find_layout(env: AnyEnv, state: str | None, privileged: bool | None) -> Layout:
    """Examine an environment, which is reset and stepped on the way.

    Where `privileged` is None, the state is read if there is one.
    """
    named = None if state is None else Source.parse(state)
    vector = isinstance(env, VectorEnv)
    prefix = "single_" if vector else ""
    observation_space = getattr(env, f"{prefix}observation_space")
    action = action_field(getattr(env, f"{prefix}action_space"))
    notes = _check_wrappers(env)
    withheld = _named_paths(observation_space, named)
    observation = _visible_fields(observation_space, withheld, named, notes)

    start = env.reset(seed=0)
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
        raise SimulatorError("the environment's reset must return (observation, info)")
    mask_source = _first_present(env, start, _MASK_PLACES)
    mask_path = _mask_key(observation_space, action, notes) if mask_source == NOWHERE else ()
    if mask_path:
        mask_source = Source("shown", _dotted(mask_path))
    if mask_source != NOWHERE:
        if not action.choices():
            raise BelieverError(f"{mask_source} is an action mask, but the action is a Box")
        notes.append(f"Actions are masked by {mask_source}.")
    source = NOWHERE if privileged is False else _find_state(env, start, named, bool(privileged))

    readers = source.reader(env), mask_source.reader(env)
    shown, samples, seconds = _trial(env, start, action, *readers)
    observation = _fitted(observation, shown, "observation", notes)
    fields: tuple[Field, ...] = ()
    keys: dict[Path, frozenset] = {}
    if source != NOWHERE:
        notes.insert(0, f"The state comes from {source}.")
        if source.kind == "obs":
            parts = dict(_walk(observation_space))
            fields = tuple(f for p in withheld for f in fields_of(parts[p], "state", path=p))
        else:
            fields, keys = _state_fields(env, source, samples, notes)
        if not fields:
            raise BelieverError(f"the state in {source} is empty")
        fields = _fitted(fields, samples, "state", notes)
    if not any(field.path[: len(mask_path)] == mask_path for field in observation):
        mask_path = ()  # It is withheld, so a deployed observation may lack it.
    masked = mask_source != NOWHERE
    interface = Interface(
        observation=observation, action=action, masked=masked, mask_path=mask_path
    )
    limits = (_time_limit(env), _reward_threshold(env))
    return Layout(interface, fields, source, keys, mask_source, notes, *limits, *seconds)


def random_actions(
    action: Field, lanes: int, mask: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """An allowed action for each lane: uniform where it is bounded, and otherwise normal."""
    if action.parts:
        ends = np.cumsum([sum(part.choices()) for part in action.parts])
        own = [None] * len(ends) if mask is None else np.split(mask, ends[:-1], axis=1)
        pairs = zip(action.parts, own, strict=True)
        rows = [random_actions(part, lanes, m, rng).reshape(lanes, -1) for part, m in pairs]
        return np.concatenate(rows, axis=1).astype(action.dtype)
    low, high = action.bounds()
    shape = (lanes, *action.shape)
    if action.kind == "box":
        bounded = action.bounded()
        uniform = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 0), shape)
        values = np.where(bounded, uniform, rng.standard_normal(shape).clip(low, high))
        return (values if np.dtype(action.dtype).kind == "f" else values.round()).astype(
            action.dtype
        )
    masks = Masks(action)
    scores = rng.random((lanes, masks.size)) + (0 if mask is None else mask)
    picks = [part.argmax(1) for part in np.split(scores, masks.starts[1:], axis=1)]
    return (np.stack(picks, axis=1).reshape(shape) + low).astype(action.dtype)


def as_given(actions: np.ndarray, action: Field) -> Any:
    """Each lane's action as `action_space.sample()` gives it. It may be kept or changed."""
    own = np.array(actions, action.dtype)
    if action.parts:  # A part at a time, since NumPy's cost is per call.
        parts = [as_given(own[:, at].reshape(-1, *part.shape), part) for part, at in action.spans()]
        return _each_lane(with_tuples(nest(action.parts, parts)))
    return own if action.shape or action.kind == "discrete" else [np.array(value) for value in own]


def _each_lane(nested: Any) -> Any:
    if isinstance(nested, dict):
        rows = _each_lane(tuple(nested.values()))
        return [dict(zip(nested, row, strict=True)) for row in rows]
    return list(zip(*map(_each_lane, nested), strict=True)) if type(nested) is tuple else nested


def _check_wrappers(env: AnyEnv) -> list[str]:
    if constant(env, "obs_rms") is not None:
        raise BelieverError(
            "a wrapper such as NormalizeObservation keeps running statistics of observations, "
            "which would be missing at deployment; remove it, as the model normalises its inputs"
        )
    if attribute(env, "return_rms") is not None:
        return ["A wrapper normalises rewards, so returns are not in the task's own units."]
    return []


def _walk(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    for key, part in parts_of(space):
        yield (*path, key), part
        yield from _walk(part, (*path, key))


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _named_paths(space: spaces.Space, named: Source | None) -> list[Path]:
    if named is None or named.kind != "obs":
        return []
    paths = {_dotted(path): path for path, _ in _walk(space)}
    keys = list(dict.fromkeys(named.key.split(",")))
    if missing := [key for key in keys if key not in paths]:
        raise BelieverError(
            f"--state: the observation has no key {missing[0]!r}; "
            f"it has {', '.join(paths) or 'none'}"
        )
    return [paths[key] for key in keys]


def _visible_fields(
    space: spaces.Space, withheld: list[Path], named: Source | None, notes: list[str]
) -> tuple[Field, ...]:
    missions = [path for path, part in _walk(space) if is_mission(part)]
    if missions:
        notes.append("MiniGrid's mission text is left out: the agent does not read it.")
    fields = fields_of(space, "observation", without=[*withheld, *missions])
    if not fields:
        raise BelieverError("the observation has nothing in it for the agent to see")
    for path, _ in _walk(space):
        seen = any(field.path[: len(path)] == path for field in fields)
        if seen and _PRIVILEGED_KEY.fullmatch(str(path[-1])):
            if named is None:
                raise BelieverError(
                    f"the observation key {_dotted(path)!r} looks privileged. If it is, hide it "
                    f"from the agent with --state obs:{_dotted(path)}; if not, name the real state "
                    "with --state obs:KEY, info:KEY or attr:NAME, or say --state none"
                )
            notes.append(f"The agent sees {label('observation', path)}, despite its name.")
    return fields


def _mask_key(space: spaces.Space, action: Field, notes: list[str]) -> Path:
    """Where the observation holds a mask, as RLlib's and PettingZoo's environments' do."""
    for path, part in _walk(space):
        if path[-1] in _MASK_KEYS and all(isinstance(key, str) for key in path):
            shapes = [field.shape for field in fields_of(part, "observation")]
            entries = sum(shape[0] if len(shape) == 1 else np.nan for shape in shapes)
            if entries == sum(action.choices()):
                return path
            notes.append(f"{label('observation', path)} does not fit the action, so masks nothing.")
    return ()


def _fitted(
    fields: tuple[Field, ...], samples: list[Any], role: str, notes: list[str]
) -> tuple[Field, ...]:
    fitted = tuple(widened(field, samples) for field in fields)
    notes += [
        f"{label(role, field.path)} is read as float64, since its space's {field.dtype} blurs it."
        for field, wide in zip(fields, fitted, strict=True)
        if wide != field
    ]
    return fitted


def _first_present(env: AnyEnv, start: tuple, places: tuple[Source, ...]) -> Source:
    for place in places:
        read = place.reader(env)
        if read is not None and read(*start) is not None:
            return place
    return NOWHERE


def _find_state(env: AnyEnv, start: tuple, named: Source | None, needed: bool) -> Source:
    source = _first_present(env, start, _STATE_PLACES if named is None else (named,))
    if source != NOWHERE or (not needed and named in (None, NOWHERE)):
        return source
    keys = ", ".join(str(key) for key in start[1] if not str(key).startswith("_")) or "nothing"
    where = "" if named in (None, NOWHERE) else f" in {named}"
    raise BelieverError(
        f"found no privileged state{where} (the info of reset holds {keys}). {TO_GIVE_A_STATE}"
    )


def _trial(
    env: Any, start: tuple, action: Field, read_state: Reader | None, read_mask: Reader | None
) -> tuple[list[Any], list[Any], tuple[float, float]]:
    """Play at random. Give the observations and states met, and a step's median times."""
    vector = isinstance(env, VectorEnv)
    lanes = env.num_envs if vector else 1

    def one(value: Any, lane: int) -> Any:
        return lane_of(value, lane, lanes) if vector else value

    rng = np.random.default_rng(0)
    observation, info = start
    shown, samples, times, mask = [], [], [], None
    for _ in range(_TRIAL_STEPS):
        shown.append(copy_of(one(observation, 0)))
        if read_state is not None:
            samples.append(copy_of(one(read_state(observation, info), 0)))
        if read_mask is not None:
            masks = read_mask(observation, info)
            mask = Masks(action).conform(
                [flatten_mask(one(masks, i), action) for i in range(lanes)]
            )
        actions = random_actions(action, lanes, mask, rng)
        began = time.perf_counter(), time.process_time()
        result = env.step(action.unpack(actions) if vector else as_given(actions, action)[0])
        times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
        if not (isinstance(result, tuple) and len(result) == 5):
            raise SimulatorError(
                "the environment's step must return "
                "(observation, reward, terminated, truncated, info)"
            )
        observation, _, terminated, truncated, info = result
        if as_array(terminated).any() or as_array(truncated).any():
            observation, info = env.reset()
    wall, computing = np.median(times, axis=0).tolist()
    return shown, samples, (wall, computing)


def _state_fields(
    env: AnyEnv, source: Source, samples: list[Any], notes: list[str]
) -> tuple[tuple[Field, ...], dict[Path, frozenset]]:
    if any(sample is None for sample in samples):
        raise SimulatorError(f"{source} is there after reset, but missing after a step")
    if source.kind == "grid":
        return fields_of(FullGrid(env).space(), "state"), {}
    declared = (constant(env, name) for name in ("single_state_space", "state_space"))
    space = next((space for space in declared if isinstance(space, spaces.Space)), None)
    if space is not None:
        fields = fields_of(space, "state")
        if all(_describes(field, samples) for field in fields):
            return fields, {}
        notes.append("The state does not fit `state_space`, so its layout is taken from the data.")
    space = infer_space(samples)
    parts = [((), space), *_walk(space)]
    keys = {path: frozenset(part.keys()) for path, part in parts if isinstance(part, spaces.Dict)}
    return fields_of(space, "state"), keys


def _describes(field: Field, samples: list[Any]) -> bool:
    try:
        values = Column(field, "state").conform([field.pick(sample) for sample in samples])
    except SimulatorError, LookupError, TypeError:
        return False
    low, high = field.bounds()
    return bool(((low <= values) & (values <= high)).all())


def _time_limit(env: AnyEnv) -> int | None:
    # As named by Gymnasium's TimeLimit, its vector environments, POPGym and MiniGrid.
    names = ["_max_episode_steps", "max_episode_steps", "max_episode_length"]
    limits = [constant(env, name) for name in names + ["max_steps"] * is_minigrid(env)]
    return min((int(n) for n in limits if isinstance(n, int | np.integer) and n > 0), default=None)


def _reward_threshold(env: AnyEnv) -> float | None:
    declared = getattr(env.spec, "reward_threshold", None), constant(env, "reward_threshold")
    return next((float(each) for each in declared if isinstance(each, int | float)), None)
