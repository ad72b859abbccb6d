"""The yardstick's tasks, each with a reference score."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.tasks import bandit, machine, market

TASKS = Path(__file__).parents[1] / "tasks"


@dataclass(frozen=True)
class Row:
    name: str
    task: str
    frames: int
    reference: float  # The best possible return, or the best that we know of.
    episodes: int
    options: tuple[str, ...] = ()  # Of training.
    scoring: dict[str, Any] = field(default_factory=dict)  # The environment's arguments.


def _own(name: str, source: str, frames: int, reference: float, episodes: int, **more: Any) -> Row:
    return Row(name, f"{TASKS}/{source}", frames, reference, episodes, **more)


def _popgym(name: str, reference: float) -> Row:
    return Row(name, f"popgym:popgym-{name}-v0", 3_000_000, reference, 256)


ROWS = [
    Row("sphinx", "sphinx", 600_000, 0.8, 5000),
    Row("noisy-tv-sphinx", "noisy-tv-sphinx", 700_000, 0.8, 5000),
    Row("lying-sphinx", "lying-sphinx", 1_250_000, 0.709, 50_000),
    Row("tiger", "tiger", 1_000_000, 3.46, 200_000),
    Row("t-maze", "t-maze", 400_000, 1, 5000),
    Row("tracking", "tracking", 2_000_000, -2.83, 10_000),
    Row("cookie", "cookie", 2_600_000, 8.04, 1000),
    _own(
        "rock-sample",
        "rock_sample.py:RockSample",
        2_000_000,
        21.3,  # The SARSOP solver's.
        2000,
        options=("--set", "discount=0.95"),
        scoring={"discount": 0.95},
    ),
    _own("plant", "plant.py:UnstablePlant", 1_000_000, -2.4, 1000),  # LQG's.
    # Stable-Baselines3's PPO, which sees the velocities.
    _own("hopper", "bodies.py:hopper", 1_000_000, 3044, 64),
    _own("half-cheetah", "bodies.py:half_cheetah", 1_000_000, 5819, 32),
    _popgym("AutoencodeEasy", 1),
    _popgym("BattleshipEasy", 1),  # Every shot a hit, which no policy can be sure of.
    _popgym("CountRecallMedium", 1),
    _popgym("RepeatPreviousHard", 1),
    _own("echo", "echo.py:Echo", 100_000, 1, 5000),
    _own("detour", "echo.py:Detour", 100_000, 1, 5000),
    _own("bandit", "bandit.py:Bandit", 500_000, bandit.best_return(), 5000),
    _own("machine", "machine.py:Machine", 500_000, machine.best_return(), 5000),
    _own("market", "market.py:Market", 500_000, market.best_return(), 5000),
]
