"""Scores one target, or several on the same episodes."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from believer.deploy import Agent
from believer.envs import short_name
from believer.envs.discovery.naming import TaskName
from believer.envs.episodes import Outcomes, play, standard_error
from believer.errors import BelieverError
from believer.evaluate.matching import choose_task, simulator_for
from believer.evaluate.targets import Player, Target, name_of, opened, policy_of
from believer.spec import Score

_BUILTIN_LANES = 256
_OTHER_LANES = 64


@dataclass(frozen=True, slots=True)
class Evaluation:
    target: str
    task: str
    mean_return: float
    stderr: float
    episodes: int
    mean_length: float
    reward_per_step: float
    success_rate: float | None  # Where the task reports `is_success`.
    best_return: float | None  # Where the task knows it.
    max_steps: int
    episodes_cut: int  # How many had not ended after `max_steps`.
    info: dict[str, float]  # The mean of each number in the steps' infos.
    difference: float | None  # From the first of several targets, on the same episodes.
    difference_stderr: float | None

    @property
    def score(self) -> Score:
        return Score(mean_return=self.mean_return, stderr=self.stderr, episodes=self.episodes)


class _Options(TypedDict, total=False):
    env_args: dict[str, Any] | None
    episodes: int
    seed: int
    max_steps: int | None
    most_likely: bool


@overload
def evaluate(
    target: list[Target] | tuple[Target, ...],
    task: TaskName | None = None,
    **options: Unpack[_Options],
) -> list[Evaluation]: ...
@overload
def evaluate(
    target: Target, task: TaskName | None = None, **options: Unpack[_Options]
) -> Evaluation: ...
def evaluate(
    target: Target | list[Target] | tuple[Target, ...],
    task: TaskName | None = None,
    **options: Unpack[_Options],
) -> Evaluation | list[Evaluation]:
    """Score a model file, a shipped model's name, a run folder, `grpc://host:port`, an open agent,
    or a function from an observation to an action. A list of them plays the same episodes.

    The task and its `env_args` default to those recorded in the first model. There are 1,000
    `episodes`, from `seed` 0. One that has not ended after `max_steps` (10,000, or the task's own
    limit if longer) is scored as it stands. Models sample their actions, unless `most_likely`.
    """
    if isinstance(target, list | tuple):
        return _evaluate_each(target, task, **options)
    return _evaluate_each([target], task, **options)[0]


def _evaluate_each(
    targets: Sequence[Target],
    task: TaskName | None,
    env_args: dict[str, Any] | None = None,
    episodes: int = 1000,
    seed: int = 0,
    max_steps: int | None = None,
    most_likely: bool = False,
) -> list[Evaluation]:
    if episodes < 1 or seed < 0 or (max_steps is not None and max_steps < 1):
        raise BelieverError("episodes and max_steps must be at least 1, and the seed at least 0")
    with ExitStack() as stack:
        players = [stack.enter_context(opened(target)) for target in targets]
        task, env_args = _common_task(players, task, env_args or {})
        lanes = min(episodes, _BUILTIN_LANES if short_name(task) else _OTHER_LANES)
        # A function may keep a memory of its own, so it plays one episode at a time.
        lanes = lanes if all(isinstance(player, Agent) for player in players) else 1
        simulator = stack.enter_context(simulator_for(task, lanes, env_args))
        policies = [
            stack.enter_context(policy_of(p, simulator, seed, most_likely)) for p in players
        ]
        played = [
            play(simulator, p, episodes, seed, max_steps, len(policies) > 1) for p in policies
        ]
        best_return = simulator.best_return()
    name = task if isinstance(task, str) else getattr(task, "__name__", "the given task")
    return [
        _summary(name_of(target), name, best_return, outcomes, played[0])
        for target, outcomes in zip(targets, played, strict=True)
    ]


def _common_task(
    players: Sequence[Player], task: TaskName | None, env_args: dict[str, Any]
) -> tuple[TaskName, dict[str, Any]]:
    if spec := next((player.spec for player in players if isinstance(player, Agent)), None):
        return choose_task(spec, task, env_args)
    if task is None or not players:
        raise BelieverError("name a model to evaluate, or a function and the task for it to play")
    return task, env_args


def _summary(
    target: str, task: str, best_return: float | None, outcomes: Outcomes, first: Outcomes
) -> Evaluation:
    gains = None if outcomes is first else outcomes.returns - first.returns
    return Evaluation(
        target=target,
        task=task,
        mean_return=float(outcomes.returns.mean()),
        stderr=outcomes.stderr,
        episodes=len(outcomes.returns),
        mean_length=float(outcomes.lengths.mean()),
        reward_per_step=float(outcomes.returns.sum() / np.sum(outcomes.lengths)),
        success_rate=None if outcomes.successes is None else float(outcomes.successes.mean()),
        best_return=best_return,
        max_steps=outcomes.max_steps,
        episodes_cut=int(outcomes.cut.sum()),
        info=outcomes.info,
        difference=None if gains is None else float(gains.mean()),
        difference_stderr=None if gains is None else standard_error(gains),
    )
