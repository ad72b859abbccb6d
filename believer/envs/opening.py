"""From the name of a task to a running simulator."""

from collections.abc import Callable
from typing import Any

from believer.envs.builtin import TaskSimulator
from believer.envs.simulator import Simulator
from believer.envs.tasks import TASKS, short_name
from believer.errors import BelieverError


def open_simulator(
    task: str | Callable[..., Any],
    lanes: int,
    *,
    env_args: dict[str, Any] | None = None,
    state: str | None = None,
    privileged: bool = True,
    workers: int | None = None,
) -> Simulator:
    name = short_name(task)
    if name is None:
        raise BelieverError(f"unknown task {task!r}; the built-in ones are {', '.join(TASKS)}")
    return TaskSimulator(TASKS[name](lanes, **(env_args or {})), privileged)
