"""What each adapter adds to a simulator's own step, in CPU time, at a usual size and ten times it.

`MUJOCO_GL=disable python -m benchmarks.simulators.adapters [mjlab] [mpe]`
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from believer.envs import open_simulator

STEPS = 20


def timed(step: Callable[..., Any], spent: list[float]) -> Callable[..., Any]:
    def timed_step(*arguments: Any, **keywords: Any) -> Any:
        began = time.process_time()
        result = step(*arguments, **keywords)
        spent[0] += time.process_time() - began
        return result

    return timed_step


def measure(name: str, make: Callable[[int], Any], lanes: int) -> None:
    own, whole = [0.0], [0.0]

    def task(num_envs: int) -> Any:
        env = make(num_envs)
        for method in {"step", "state", "reset"} & set(dir(env)):
            setattr(env, method, timed(getattr(env, method), own))
        return env

    with open_simulator(task, lanes, workers=0) as simulator:
        action = simulator.interface.action
        actions: Any = np.zeros((simulator.lanes, *action.shape), action.dtype)
        actions = torch.from_numpy(actions) if simulator.use_tensors() else actions
        simulator.reset(0)
        own[0] = 0
        for _ in range(STEPS):
            timed(simulator.step, whole)(actions)
    added = whole[0] - own[0]
    print(
        f"{name}, {simulator.lanes:,} lanes: its own step {1e3 * own[0] / STEPS:.1f} ms, and the "
        f"adapter's {1e3 * added / STEPS:.2f} ms ({added / own[0]:.1%})",
        flush=True,
    )


def main() -> None:
    wanted = sys.argv[1:] or ["mjlab", "mpe"]
    if "mpe" in wanted:
        from benchmarks.simulators.spread import Nearsighted

        for lanes in (48, 480):
            measure("MPE", lambda _: Nearsighted(), lanes)
    if "mjlab" in wanted:
        from benchmarks.simulators.swing_up import make

        for lanes in (1024, 10_240):
            measure("mjlab", make, lanes)


if __name__ == "__main__":
    main()
