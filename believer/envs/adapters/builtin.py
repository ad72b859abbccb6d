"""A built-in task as a simulator, with nothing between the learner and the rules."""

from collections.abc import Callable
from typing import Any

import numpy as np

from believer.envs.beliefs import DiscreteBelief, ExactBelief
from believer.envs.discovery.spaces import action_field, fields_of
from believer.envs.hooks import Call
from believer.envs.simulator import Frame, Simulator, StepResult, blaming_environment
from believer.envs.tasks import Task
from believer.spec import Interface


class TaskSimulator(Simulator):
    def __init__(self, task: Task, privileged: bool) -> None:
        self._task = task
        self.lanes = task.lanes
        self.interface = Interface(
            observation=fields_of(task.observation_space, "observation"),
            action=action_field(task.action_space),
        )
        self.state = fields_of(task.state_space, "state") if privileged else ()
        self.notes = ['The state comes from info["state"].'] if privileged else []
        self.time_limit = task.time_limit
        self._all = np.ones(self.lanes, bool)

    def reset(self, seed: int) -> Frame:
        self._task.rng = np.random.default_rng(seed)
        self._task.restart(np.arange(self.lanes))
        return self._frame()

    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> StepResult:
        task = self._task
        reward, terminated, truncated = task.step(actions)
        if cut is not None:
            truncated |= cut & ~terminated
        first = terminated | truncated
        final = None
        (ended,) = first.nonzero()
        if len(ended):
            if np.count_nonzero(truncated):
                final = self._frame().select(truncated)
            task.restart(ended)
        success = terminated.copy() if task.wins_by_ending else None
        counted = self._all.copy()
        return StepResult(
            self._frame(), first, reward, terminated, truncated, counted, final, success
        )

    def exact_belief(self, lane: int) -> ExactBelief | None:
        belief = self._task.exact_belief(lane) if self.state else None
        if isinstance(belief, DiscreteBelief):
            return DiscreteBelief([np.array(belief.states)], belief.probabilities)
        return belief

    def best_return(self) -> float | None:
        return self._task.best_return()

    def call(self, call: Call) -> list[Any]:
        with blaming_environment(f"answering {call.name}"):
            return [call.on([self._task])]

    def opener_for_fork(self) -> Callable[[], Simulator] | None:
        return lambda: self

    def close(self) -> None:
        pass

    def _frame(self) -> Frame:
        return Frame([self._task.observe()], [self._task.state()] if self.state else [], None)
