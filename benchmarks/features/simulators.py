"""The cost of a step, in microseconds for each lane."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from believer.envs import TASKS, open_simulator
from believer.envs.discovery.layout import as_given, random_actions
from believer.envs.discovery.naming import make_environment
from believer.spec import Field
from believer.tables import markdown
from benchmarks.training.suites import PUBLIC


def microseconds(step: Callable[[np.ndarray], object], action: Field, lanes: int) -> float:
    """The best of three runs of 100 random steps."""
    rng, runs = np.random.default_rng(0), []
    for _ in range(3):
        plan = [random_actions(action, lanes, None, rng) for _ in range(100)]
        began = time.perf_counter()
        for actions in plan:
            step(actions)
        runs.append((time.perf_counter() - began) / len(plan) / lanes * 1e6)
    return min(runs)


def simulated(task: str, lanes: int, workers: int = 0) -> float:
    with open_simulator(task, lanes, workers=workers) as simulator:
        simulator.reset(0)
        return microseconds(simulator.step, simulator.interface.action, lanes)


def bare(task: str, lanes: int) -> float:
    """The floor: a loop that steps, resets and calls any `get_state`, and keeps nothing."""
    with open_simulator(task, 1) as simulator:
        action = simulator.interface.action
    envs = [make_environment(task, {}) for _ in range(lanes)]
    readers = [getattr(env.unwrapped, "get_state", int) for env in envs]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)

    def step(actions: np.ndarray) -> None:
        for env, read, given in zip(envs, readers, as_given(actions, action), strict=True):
            _, _, terminated, truncated, _ = env.step(given)
            if terminated or truncated:
                env.reset()
            read()

    return microseconds(step, action, lanes)


def tables(_: Path) -> str:
    built_in = [[f"`{task}`", *(f"{simulated(task, n):.2f}" for n in (64, 256))] for task in TASKS]
    public = [
        [
            task.partition(":")[2],
            *(
                f"{cost:.1f}"
                for cost in (bare(task, 64), simulated(task, 64), simulated(task, 64, 2))
            ),
        ]
        for task in PUBLIC
    ]
    return "\n\n".join(
        [
            markdown(["Task", "64 lanes", "256 lanes"], built_in),
            markdown(["Environment", "Bare loop", "Through Believer", "Two workers"], public),
        ]
    )
