"""The frames in which each algorithm comes within 5% of PPO's final score.

PPO needs the least budget, of those that double from 10,000 frames, whose exported model does so.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor

from believer.tables import markdown
from benchmarks.training.measure import measure_all
from benchmarks.training.suites import Case
from benchmarks.training.tables import Result
from benchmarks.yardstick.rows import ROWS, Row
from benchmarks.yardstick.table import random_return

NEAR = 0.95  # Of the way from random play to PPO's final score.
LEAST_FRAMES = 10_000
PENDULUM = "PositionOnlyPendulumEasy"
TASKS = [
    *(row for row in ROWS if row.name in ("tiger", "t-maze", "tracking")),
    Row(PENDULUM, f"popgym:popgym-{PENDULUM}-v0", 600_000, 1, 256),
]


def table(options: argparse.Namespace) -> str:
    rows = [row for row in TASKS if any(part in row.name for part in options.only)]
    pairs = [(row, seed) for row in rows for seed in options.seeds]
    with ThreadPoolExecutor(options.jobs) as pool:
        lines = list(pool.map(lambda pair: _line(*pair, options), pairs))
    columns = ["Task", "Seed", "PPO's final", "Within 5%", "PPO needs", "Replay in a tenth"]
    return markdown(columns, lines)


def _line(row: Row, seed: int, options: argparse.Namespace) -> list[str]:
    def run(algorithm: str, frames: int) -> Result:
        words = ("--algorithm", algorithm, "--frames", str(frames), "--set", "workers=0")
        case = Case(f"{row.name} {frames}", row.task, 1, row.episodes, words, learner=algorithm)
        return measure_all([(case, seed)], options.out, 1)[0]

    final, random = run("ppo", row.frames), random_return(row)
    level = random + NEAR * (final["mean_return"] - random)
    frames = LEAST_FRAMES
    while (needed := run("ppo", frames)).get("mean_return", random) < level:
        frames = min(2 * frames, row.frames)
    results = (f"{frames:,}: {_told(needed)}", _told(run("replay", frames // 10)))
    return [row.name, str(seed), _told(final), f"{level:.3g}", *results]


def _told(result: Result) -> str:
    if "error" in result:
        return "failed"
    return f"{result['mean_return']:.3g} ± {result['stderr']:.2g}, {result['seconds']:.0f} s"
