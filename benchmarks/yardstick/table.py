"""Each task's return, scaled from random play at 0 to its reference at 1."""

import math

import numpy as np

from believer.envs import open_simulator
from believer.envs.discovery.layout import random_actions
from believer.envs.episodes import play
from believer.tables import markdown
from benchmarks.training.tables import Result
from benchmarks.yardstick.rows import Row

RANDOM_EPISODES, RANDOM_LANES = 1000, 16
RUNAWAY = 100  # Random play costs this many times the reference.


def random_return(row: Row) -> float:
    rng = np.random.default_rng(0)
    given = {"env_args": row.scoring, "privileged": False, "workers": 0}
    with open_simulator(row.task, RANDOM_LANES, **given) as simulator:
        action = simulator.interface.action

        def policy(frame, first):
            return random_actions(action, RANDOM_LANES, frame.mask, rng)

        return float(
            play(simulator, policy, min(row.episodes, RANDOM_EPISODES), seed=0).returns.mean()
        )


def scaled(score: float, random: float, reference: float) -> float:
    """Where random play runs away any policy would score 1, so costs are compared as a ratio."""
    if random < RUNAWAY * reference < 0 and score < 0:
        return reference / score
    return (score - random) / (reference - random)


def table(results: list[tuple[Row, list[Result]]]) -> str:
    """A failed run counts as random play."""
    lines, means = [], []
    for row, runs in results:
        random = random_return(row)
        scores = [run.get("mean_return", random) for run in runs]
        means.append(np.mean([scaled(score, random, row.reference) for score in scores]))
        each = [
            f"{r['mean_return']:.4g} ± {r['stderr']:.2g}" if "stderr" in r else "failed"
            for r in runs
        ]
        seconds = math.fsum(run.get("seconds", 0) for run in runs) / len(runs)
        figures = [f"{random:.4g}", f"{row.reference:.4g}", f"{means[-1]:.2f}", f"{seconds:.0f} s"]
        lines.append([row.name, ", ".join(each), *figures])
    lines.append(["mean", "", "", "", f"{np.mean(means):.2f}", ""])
    return markdown(["Task", "Each seed", "Random", "Reference", "Scaled", "Time"], lines)
