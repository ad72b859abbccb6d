"""What can be evaluated, and how each kind plays a simulator's lanes."""

import importlib
import inspect
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from believer.deploy import Agent, ConnectOptions, open_target
from believer.envs import Frame, Simulator
from believer.envs.episodes import Policy
from believer.evaluate.matching import match
from believer.spec import nest, with_tuples

Player = Agent | Callable[..., Any]
Target = str | os.PathLike[str] | Player


def name_of(target: Target) -> str:
    if isinstance(target, str | os.PathLike):
        return os.fspath(target)
    return getattr(target, "__name__", type(target).__name__)


@contextmanager
def opened(target: Target, **options: Unpack[ConnectOptions]) -> Iterator[Player]:
    """A run folder is exported first, so that what is scored is what would be deployed."""
    if not isinstance(target, str | os.PathLike):
        yield target
    elif (Path(target) / "run.json").is_file():
        export = importlib.import_module("believer.train").export  # Nothing else here needs torch.
        with (
            tempfile.TemporaryDirectory() as folder,
            open_target(export(target, Path(folder) / "model.onnx")) as agent,
        ):
            yield agent
    else:
        with open_target(os.fspath(target), **options) as agent:
            yield agent


@contextmanager
def policy_of(
    player: Player, simulator: Simulator, seed: int, most_likely: bool
) -> Iterator[Policy]:
    if not isinstance(player, Agent):
        yield _calling(player, simulator)
        return
    fields, positions = player.spec.observation, match(player.spec, simulator.interface)
    with player.vector_session(simulator.lanes, seed=seed, most_likely=most_likely) as session:

        def policy(frame: Frame, first: np.ndarray) -> np.ndarray:
            observation = nest(fields, [frame.observation[index] for index in positions])
            mask = frame.mask if session.spec.masked else None
            actions = session.act(observation, first=first, mask=mask)
            return simulator.interface.action.pack(actions, first.shape)

        yield policy


def _calling(function: Callable[..., Any], simulator: Simulator) -> Policy:
    """`function(observation)` also gets `first` and `mask`, if it has parameters of those names."""
    interface, wanted = simulator.interface, inspect.signature(function).parameters

    def policy(frame: Frame, first: np.ndarray) -> np.ndarray:
        actions = []
        for lane, begins in enumerate(first.tolist()):
            offered = {"first": begins, "mask": None if frame.mask is None else frame.mask[lane]}
            seen = nest(interface.observation, [array[lane] for array in frame.observation])
            action = function(with_tuples(seen), **{k: offered[k] for k in offered.keys() & wanted})
            actions.append(np.reshape(interface.action.pack(action), interface.action.shape))
        return np.array(actions, interface.action.dtype)

    return policy
