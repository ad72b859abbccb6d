"""`python -m benchmarks.simulators` prints the cost of a step, in microseconds for each lane."""

import time

import numpy as np

from believer.envs import TASKS, open_simulator
from believer.envs.layout import as_given, random_actions
from believer.envs.naming import make_environment
from benchmarks.training.suites import PUBLIC


def microseconds(step, action, lanes):
    """The best of five runs of 200 random steps."""
    rng, runs = np.random.default_rng(0), []
    for _ in range(5):
        plan = [random_actions(action, lanes, None, rng) for _ in range(200)]
        began = time.perf_counter()
        for actions in plan:
            step(actions)
        runs.append((time.perf_counter() - began) / len(plan) / lanes * 1e6)
    return min(runs)


def simulated(task, lanes, workers=0):
    with open_simulator(task, lanes, workers=workers) as simulator:
        simulator.reset(0)
        return microseconds(simulator.step, simulator.interface.action, lanes)


def bare(task, lanes):
    """The floor: a loop that steps, resets and calls any `get_state`, and keeps nothing."""
    with open_simulator(task, 1) as simulator:
        action = simulator.interface.action
    envs = [make_environment(task, {}) for _ in range(lanes)]
    readers = [getattr(env.unwrapped, "get_state", int) for env in envs]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)

    def step(actions):
        for env, read, given in zip(envs, readers, as_given(actions, action), strict=True):
            _, _, terminated, truncated, _ = env.step(given)
            if terminated or truncated:
                env.reset()
            read()

    return microseconds(step, action, lanes)


if __name__ == "__main__":
    for task in TASKS:
        print(f"{task}: {simulated(task, 64):.2f} at 64 lanes, {simulated(task, 256):.2f} at 256")
    for task in PUBLIC:
        print(
            f"{task}: {bare(task, 64):.1f} bare, {simulated(task, 64):.1f} in process, "
            f"{simulated(task, 64, workers=2):.1f} with two workers"
        )
