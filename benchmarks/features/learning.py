"""Each method's speed, and where Believer's time goes."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from believer.envs.adapters.single import EnvLanes
from believer.tables import markdown
from believer.train import train
from believer.train.methods import METHODS
from believer.train.objectives.belief import BeliefObjective
from believer.train.objectives.code import StateCode
from believer.train.objectives.ppo import PPO
from believer.train.play.player import Player
from benchmarks.features.beacon import Beacon
from benchmarks.training.measure import frames_per_second

FRAMES = 150_000
PARTS = {
    "Simulator": (EnvLanes, "step"),
    "Playing": (Player, "step"),
    "Representation": (StateCode, "update"),
    "Belief": (BeliefObjective, "update"),
    "PPO": (PPO, "update"),
}
# The default's operations in the same order, on so few numbers that only their overhead is left.
HOLLOW = {
    "frames": FRAMES // 32,
    "lanes": 4,
    "representation": {"batch": 4, "layers": [16, 16], "updates": 4000},
    "belief": {"sequences": 2, "memory": 16, "embedding": 16, "context": [16]},
    "policy": {"minibatch": 32, "layers": [16, 16]},
    "repair": False,
}


def methods(folder: Path) -> str:
    rows = []
    for method in METHODS:
        rates = []
        for overlap in (False, True):
            out = folder / f"{method}-{overlap}"
            run = train(
                Beacon, out, method=method, frames=FRAMES, overlap=overlap, workers=0, quiet=True
            )
            rates.append(f"{frames_per_second(run.metrics()):,.0f}")
        rows.append([f"`{method}`", *rates])
    return markdown(["Method", "Frames/s", "Overlapped"], rows)


def phases(folder: Path) -> str:
    full, hollow = (
        _calls(folder / "full", {"frames": 3 * FRAMES}),
        _calls(folder / "hollow", HOLLOW),
    )
    total, rows = sum(map(sum, full.values())), []
    for name, calls in full.items():
        each, overhead = (sum(times) / len(times) for times in (calls, hollow[name]))
        share = "" if name == "Simulator" else f"{overhead / each:.0%}"
        rows.append([name, f"{sum(calls) / total:.0%}", f"{1000 * each:.2f} ms", share])
    return markdown(["Part", "Share of the time", "One call", "Of which overhead"], rows)


def _calls(out: Path, settings: dict[str, Any]) -> dict[str, list[float]]:
    """The seconds of each call of each part, during one run."""
    seconds: dict[str, list[float]] = defaultdict(list)

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments, **options)
            inner = seconds["Simulator"][-1] if name == "Playing" else 0
            seconds[name].append(time.perf_counter() - began - inner)
            return result

        return call

    with ExitStack() as stack:
        for name, (owner, method) in PARTS.items():
            stack.enter_context(patch.object(owner, method, timed(name, getattr(owner, method))))
        train(Beacon, out, overrides=settings, workers=0, quiet=True)
    return {name: seconds[name] for name in PARTS}
