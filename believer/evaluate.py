"""Play an exported agent on a task, from a file or through a server, without torch."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from believer.deploy import Agent, open_target
from believer.envs import Frame, Simulator, open_simulator, short_name
from believer.envs.discovery.naming import TaskName, make_environment
from believer.envs.discovery.sources import Source
from believer.envs.discovery.spaces import describe, interchangeable
from believer.envs.episodes import Outcomes, play
from believer.errors import BelieverError
from believer.files import write_atomically
from believer.spec import Field, Interface, ModelSpec, Score, nest, without_folders

Target = str | os.PathLike[str] | Agent

_BUILTIN_LANES = 256
_OTHER_LANES = 64
_LONGEST_RECORDING = 1000


@dataclass(frozen=True, slots=True)
class Evaluation:
    task: str
    mean_return: float
    stderr: float
    episodes: int
    mean_length: float
    success_rate: float | None  # Where the task reports `is_success`.
    best_return: float | None  # Where the task knows it.
    max_steps: int
    episodes_cut: int  # How many had not ended after `max_steps`.

    @property
    def score(self) -> Score:
        return Score(mean_return=self.mean_return, stderr=self.stderr, episodes=self.episodes)


def evaluate(
    target: Target,
    task: TaskName | None = None,
    *,
    env_args: dict[str, Any] | None = None,
    episodes: int = 1000,
    seed: int = 0,
    max_steps: int | None = None,
) -> Evaluation:
    """Score a model file, a shipped model's name, `grpc://host:port` or an open agent.

    The task and its arguments default to those recorded in the model. An episode that has not
    ended after `max_steps` (10,000, or the task's own limit if longer) is scored as it stands.
    """
    if episodes < 1 or seed < 0 or (max_steps is not None and max_steps < 1):
        raise BelieverError("episodes and max_steps must be at least 1, and the seed at least 0")
    with _opened(target) as agent:
        task, env_args = _choose_task(agent.spec, task, env_args or {})
        lanes = min(episodes, _BUILTIN_LANES if short_name(task) else _OTHER_LANES)
        with _simulator(task, lanes, env_args) as simulator:
            outcomes = _play(agent, simulator, episodes, seed, max_steps)
            best_return = simulator.best_return()
    return Evaluation(
        task=task if isinstance(task, str) else getattr(task, "__name__", "the given task"),
        mean_return=float(outcomes.returns.mean()),
        stderr=outcomes.stderr,
        episodes=episodes,
        mean_length=float(outcomes.lengths.mean()),
        success_rate=None if outcomes.successes is None else float(outcomes.successes.mean()),
        best_return=best_return,
        max_steps=outcomes.max_steps,
        episodes_cut=int(outcomes.cut.sum()),
    )


def record(
    target: Target,
    out: str | os.PathLike[str],
    task: TaskName | None = None,
    *,
    env_args: dict[str, Any] | None = None,
    seed: int = 0,
) -> float:
    """Write one episode, up to its 1,000th step, as a GIF. Gives that episode's return."""
    if Path(out).suffix.lower() != ".gif":
        raise BelieverError(f"a recording is a GIF, so its name must end in .gif: {out}")
    cameras = []
    with _opened(target) as agent:
        chosen, args = _choose_task(agent.spec, task, env_args or {})

        def make() -> gymnasium.Env:
            env = make_environment(chosen, args, render=True)
            if not isinstance(env, gymnasium.Env) or env.render_mode != "rgb_array":
                env.close()
                raise BelieverError(
                    'recording needs a single environment that renders with render_mode="rgb_array"'
                )
            cameras.append(gymnasium.wrappers.RenderCollection(env, reset_clean=False))
            return cameras[-1]

        with _simulator(make, 1, {}) as simulator:
            outcomes = _play(agent, simulator, 1, seed, _LONGEST_RECORDING)
    pictures: list[Any] = cameras[-1].frame_list[: outcomes.lengths[0] + 1]
    if not all(isinstance(p, np.ndarray) and p.dtype == np.uint8 for p in pictures):
        raise BelieverError("the environment's render() must return a uint8 image to be recorded")
    pause = max(20, 1000 // (cameras[-1].metadata.get("render_fps") or 8))
    first, *rest = map(Image.fromarray, pictures)
    gif, pauses = io.BytesIO(), [pause] * len(rest) + [1000]
    first.save(gif, "gif", save_all=True, append_images=rest, duration=pauses, loop=0)
    write_atomically(Path(out), gif.getvalue())
    return float(outcomes.returns[0])


@contextlib.contextmanager
def _opened(target: Target) -> Iterator[Agent]:
    if isinstance(target, str | os.PathLike):
        with open_target(os.fspath(target)) as agent:
            yield agent
    else:
        yield target


def _choose_task(
    spec: ModelSpec, task: TaskName | None, env_args: dict[str, Any]
) -> tuple[TaskName, dict[str, Any]]:
    """A model comes from anyone, so what it records must not be able to name code or files."""
    if task is None:
        module, _, name = spec.task.rpartition(":")
        task = short_name(spec.task) or spec.task
        if module in sys.modules and name in gymnasium.registry:
            task = name  # The import has already happened, and not at the model's wish.
        if not short_name(task) and task not in gymnasium.registry:
            raise BelieverError(
                f"the model was trained on {spec.task!r}, and a model is never allowed to import "
                "code; if you trust that task, name it with --task"
            )
    elif (short_name(task) or without_folders(task)) != (short_name(spec.task) or spec.task):
        return task, env_args
    for key, value in spec.env_args.items():
        if key not in env_args and not _only_numbers(value):
            raise BelieverError(
                f"the model records the argument {key!r} as {value!r}, and only numbers are taken "
                "from a model; if you trust it, give it with --env-arg KEY=VALUE"
            )
    return task, spec.env_args | env_args


def _only_numbers(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_only_numbers, value))
    return value is None or isinstance(value, int | float)


def _simulator(task: TaskName, lanes: int, env_args: dict[str, Any]) -> Simulator:
    # No workers, since forking is unsafe once gRPC has started its threads.
    return open_simulator(task, lanes, env_args=env_args, state="none", privileged=False, workers=0)


def _play(
    agent: Agent, simulator: Simulator, episodes: int, seed: int, max_steps: int | None
) -> Outcomes:
    fields = agent.spec.observation
    positions = _match(agent.spec, simulator.interface)
    with agent.vector_session(simulator.lanes, seed=seed) as session:

        def policy(frame: Frame, first: np.ndarray) -> np.ndarray:
            observation = nest(fields, [frame.observation[index] for index in positions])
            return session.act(observation, first=first, mask=frame.mask)

        return play(simulator, policy, episodes, seed, max_steps)


def _match(spec: ModelSpec, task: Interface) -> list[int]:
    """Where each of the model's inputs is in the task's observation, if the two fit."""
    offered = {field.path: index for index, field in enumerate(task.observation)}
    pairs = [("action", spec.action, task.action)]
    problems = []
    for field in spec.observation:
        if field.path in offered:
            pairs.append((field.name, field, task.observation[offered[field.path]]))
        else:
            problems.append(f"the task has no {field.name}")
    problems += [
        f"the model's {name} is {describe(ours)}, but the task's is {describe(theirs)}"
        for name, ours, theirs in pairs
        if not interchangeable(ours, theirs, strict=name == "action")
    ]
    taken = {field.path for field in spec.observation}
    problems += [
        f"the model has no input for {field.name}"
        for field in task.observation
        if field.path not in taken and not _was_privileged(spec, field)
    ]
    if spec.masked != task.masked:
        problems.append(f"only the {'model' if spec.masked else 'task'} has action masks")
    if problems:
        raise BelieverError(f"the task does not fit the model: {problems[0]}")
    return [offered[field.path] for field in spec.observation]


def _was_privileged(spec: ModelSpec, field: Field) -> bool:
    source = Source.parse(str(spec.config.get("state") or "none"))
    names = [f"observation.{key}." for key in source.key.split(",")]
    return source.kind == "obs" and f"{field.name}.".startswith(tuple(names))
