"""What hooks, nested actions, teams and look-ups cost, at a usual size and at ten times it.

`python -m benchmarks.simulators.sizes [hooks] [actions] [teams] [lookups]`

A served step and a call into workers are timed by the clock, and the rest in this process's CPU
time. Each figure is a median, but for an export's and a team's.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from gymnasium import spaces

from believer.command import collect_garbage_rarely
from believer.deploy import connect
from believer.envs import open_simulator
from believer.envs.discovery.layout import random_actions
from believer.envs.hooks import Call, pack
from believer.train import Progress, Run, export, train
from believer.train.loop import Trainer
from benchmarks.serving.processes import Believer
from benchmarks.simulators.adapters import measure

LANES, ROLLOUTS = 64, 7
TRAINING = {"lanes": LANES, "workers": 0, "threads": 1, "frames": 30_000}
TRAINING |= {"policy": {"horizon": 16}, "belief": {"attention": 0}, "device": "cpu"}


class Idle(gymnasium.Env):
    """It costs next to nothing, and shows one of `values` ids that lie `gap` apart."""

    level = 0

    def __init__(self, numbers: int = 0, parts: int = 0, values: int = 4, gap: int = 1) -> None:
        self.info = {f"number {n}": float(n) for n in range(numbers)}
        kinds = spaces.Discrete(3), spaces.Box(-1, 1, (2,))
        nested = spaces.Dict({f"part {n}": kinds[n % 2] for n in range(parts)})
        self.action_space = nested if parts else kinds[0]
        self.observation_space = spaces.Discrete(values * gap)
        self.values, self.gap = values, gap

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.shown, self.time = self.np_random.integers(self.values, size=17).tolist(), -1
        return self.step(None)[::4]

    def step(self, action: Any) -> Any:
        self.time += 1
        info = self.info | {"state": self.shown[0] % 4}
        return self.gap * self.shown[self.time], 0.0, self.time == 16, False, info


def median(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    times = []
    for _ in range(50):
        began = clock()
        work()
        times.append(clock() - began)
    return statistics.median(times)


def stepping(lanes: int = LANES, **env_args: int) -> float:
    with open_simulator(Idle, lanes, env_args=env_args, workers=0) as simulator:
        simulator.reset(0)
        actions = random_actions(simulator.interface.action, lanes, None, np.random.default_rng(0))
        return median(partial(simulator.step, actions))


def calling(lanes: int = LANES, workers: int = 0, value: Any = 1) -> float:
    """Set an attribute, and read it back."""
    with open_simulator(Idle, lanes, workers=workers) as simulator:
        calls = Call("level", [pack(value)], {}, sets=True), Call("level", [], {})
        clock = time.perf_counter if workers else time.process_time
        return median(lambda: list(map(simulator.call, calls)), clock)


def rollouts(folder: str, **options: Any) -> tuple[Run, float, float]:
    """A short run, a rollout's time with its update, and the part that serves its callback."""
    ends, spent, tell = [], [], Trainer._is_told_to_stop

    def callback(progress: Progress) -> None:
        if len(ends) == ROLLOUTS:
            progress.stop()

    def timed(*given: Any) -> bool:
        ends.append(time.process_time())
        stopped = tell(*given)
        spent.append(time.process_time() - ends[-1])
        return stopped

    with mock.patch.object(Trainer, "_is_told_to_stop", timed):
        run = train(Idle, Path(folder, "run"), quiet=True, callback=callback, **TRAINING, **options)
    return run, float(np.median(np.diff(ends))), statistics.median(spent)


def whole_way(**env_args: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run, rollout, _ = rollouts(folder, env_args=env_args)
        if "values" in env_args:
            assert run.load("last").header.blueprint.observation_features.readings == ("lookup",)
        export(run, Path(folder, "model.onnx"))  # The first also imports the exporter.
        began = time.process_time()
        model = export(run, Path(folder, "model.onnx"))
        exporting = time.process_time() - began
        with Believer(model) as server, connect(server.address) as agent:
            served = median(partial(agent.session().act, 0), time.perf_counter)
    return {"a rollout and its update": rollout, "export": exporting, "a served step": served}


def show(name: str, usual: float, tenfold: float) -> None:
    times = f"{1e3 * usual:,.2f} ms and {1e3 * tenfold:,.2f} ms"
    print(f"{name}: {times} ({tenfold / usual:.1f} times)", flush=True)


def show_whole_way(name: str, usual: dict[str, int], tenfold: dict[str, int]) -> None:
    small, large = whole_way(**usual), whole_way(**tenfold)
    for part in small:
        show(f"{name}, {part}", small[part], large[part])


def hooks() -> None:
    show("A step of 64 and 640 lanes, with no numbers in `info`", stepping(), stepping(10 * LANES))
    show("A step with 8 and 80 numbers", stepping(numbers=8), stepping(numbers=80))
    show("Two calls into 64 and 640 lanes", calling(), calling(10 * LANES))
    show("The same, in 2 workers", calling(workers=2), calling(10 * LANES, 2))
    arrays = (calling(value=np.zeros(size)) for size in (100, 1000))
    show("Two calls with an array of 100 and 1,000 numbers", *arrays)
    spent = []
    for numbers in (8, 80):
        with tempfile.TemporaryDirectory() as folder:
            spent.append(rollouts(folder, env_args={"numbers": numbers}, method="memoryless")[2])
    show("A callback with 8 and 80 numbers", *spent)


def actions() -> None:
    show("4 and 40 parts, a step of the lanes", stepping(parts=4), stepping(parts=40))
    show_whole_way("4 and 40 parts", {"parts": 4}, {"parts": 40})


def teams() -> None:
    from mpe2.simple_spread_v4 import parallel_env

    for agents, lanes in ((3, 60), (3, 600), (30, 60)):
        measure(f"simple_spread, {agents} agents", lambda _, n=agents: parallel_env(N=n), lanes)


def lookups() -> None:
    show_whole_way("5,000 and 50,000 values", {"values": 5000}, {"values": 50_000})
    sparse = ({"values": 5000, "gap": gap} for gap in (20_000, 200_000))
    show_whole_way("5,000 ids below 10⁸ and 10⁹", *sparse)


def main() -> None:
    collect_garbage_rarely()
    cases = {case.__name__: case for case in (hooks, actions, lookups, teams)}
    for name in sys.argv[1:] or cases:
        cases[name]()


if __name__ == "__main__":
    main()
