"""Logged, state-labelled episodes from a Minari dataset on this machine."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage

from believer.envs.discovery.sources import Source, from_info
from believer.envs.discovery.spaces import action_field, describe, fields_of, interchangeable
from believer.envs.discovery.values import Column
from believer.envs.simulator import Simulator, SimulatorError
from believer.errors import BelieverError
from believer.spec import Field

# What Minari and h5py raise on files that are damaged or not theirs.
_UNREADABLE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    AssertionError,
    NotImplementedError,
    ImportError,
)


class DatasetError(BelieverError):
    """A dataset is missing or damaged, or does not match the environment."""


@dataclass(frozen=True, slots=True)
class Episode:
    observation: list[np.ndarray]  # One [T + 1, *shape] array for each field.
    state: list[np.ndarray]  # Likewise.
    action: np.ndarray  # [T, *shape]
    reward: np.ndarray  # [T] float64
    terminated: bool  # Otherwise the episode was cut short.


def read_episodes(dataset: str, simulator: Simulator, state: str | None) -> Iterator[Episode]:
    """The episodes of a dataset, given by id or folder, laid out as `simulator` gives its frames.

    The state is read from the observation or info key that `state` names, and otherwise from
    `infos["state"]`. Nothing is downloaded, and the environment that the dataset names is not made.
    """
    folder = _locate(dataset)
    source = Source.parse(state or "info:state")
    if source.kind not in ("obs", "info"):
        source = Source("info", "state")
    where = ""
    try:
        storage = _open(folder, simulator)
        for number, logged in enumerate(storage.get_episodes(range(storage.total_episodes))):
            where = f", episode {number}"
            if len(logged["rewards"]):
                yield _episode(logged, simulator, source)
            where = ""
    except (DatasetError, SimulatorError, *_UNREADABLE) as error:
        problem = str(error) if isinstance(error, BelieverError) else f"cannot be read: {error!r}"
        raise DatasetError(f"dataset {dataset}{where}: {problem}") from error


def _locate(dataset: str) -> Path:
    # Minari's own look-up creates its folder as a side effect.
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for folder in (Path(dataset) / "data", Path(dataset), root / dataset / "data"):
        if (folder / METADATA_FILE_NAME).is_file():
            return folder
    raise DatasetError(
        f"no Minari dataset {dataset!r}, as a folder or under {root}; "
        "a published one must first be fetched with `minari download`"
    )


def _open(folder: Path, simulator: Simulator) -> MinariStorage:
    # Without recorded spaces, Minari would import and run the environment that the file names.
    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        raise DatasetError("its metadata must record observation_space and action_space")
    storage = MinariStorage.read(folder)
    if not storage.total_episodes:
        raise DatasetError("it holds no episodes")
    _compare("action", action_field(storage.action_space), simulator.interface.action)
    for field in simulator.interface.observation:
        try:
            (logged,) = fields_of(field.pick(storage.observation_space), "observation")
        except LookupError, TypeError, ValueError:
            raise DatasetError(f"it has no single array for {field.name}") from None
        _compare(field.name, logged, field)
    return storage


def _compare(name: str, logged: Field, expected: Field) -> None:
    if not interchangeable(logged, expected):
        raise DatasetError(
            f"its {name} is {describe(logged)}, but the environment's is {describe(expected)}"
        )


def _episode(logged: dict[str, Any], simulator: Simulator, source: Source) -> Episode:
    reward = np.asarray(logged["rewards"], np.float64).ravel()
    if not np.isfinite(reward).all():
        raise DatasetError("a reward is NaN or infinite")
    steps, observations = len(reward), logged["observations"]
    states = observations if source.kind == "obs" else from_info(logged["infos"] or {}, source.key)
    if states is None and simulator.state:
        raise DatasetError(
            f"it has no state in {source}; record it with DataCollector(env, record_infos=True)"
        )
    seen, action = simulator.interface.observation, simulator.interface.action
    return Episode(
        observation=[_column(observations, f, "observation", steps + 1) for f in seen],
        state=[_column(states, field, "state", steps + 1) for field in simulator.state],
        action=_column(action.pack(logged["actions"], (steps,)), action, "action", steps),
        reward=reward,
        terminated=bool(logged["terminations"][-1]),
    )


def _column(values: Any, field: Field, role: str, length: int) -> np.ndarray:
    column = Column(field, role, owner="its")
    try:
        for key in field.path:
            values = _restore_tuple(values)[key]
    except LookupError, TypeError:
        raise DatasetError(f"it has no {column.name}") from None
    values = _restore_tuple(values)
    array = column.conform(np.stack(values, axis=1) if isinstance(values, tuple) else values)
    if len(array) != length:
        raise DatasetError(f"its {column.name} has {len(array)} entries where {length} are needed")
    return array


def _restore_tuple(value: Any) -> Any:
    """Minari reads a tuple in an info back as a dict of `_index_N` keys."""
    if isinstance(value, Mapping) and "_index_0" in value:
        return tuple(value[f"_index_{index}"] for index in range(len(value)))
    return value
