"""One word on how a run went, with the reason and what to do next."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from believer.spec import Score
from believer.train.config.schema import Config
from believer.train.diagnose.diagnostics import Diagnostics
from believer.train.diagnose.faults import Fault, Phase, describe, first_fault
from believer.train.run.budget import HELD_OUT_SHARES, Counters
from believer.train.run.scores import SURE, Scores, in_common_units, lead

Word = Literal["reached", "improving", "levelled", "failed", "unknown"]
CLEAR = 3  # Standard errors.
RISE = 0.05  # Of the lead over random play, or of the return if that is less.
EARLIER, LATER = (0.55, 0.75), (0.85, 1.0)  # Of the policy phase.
MORE_VARIED = {
    "ppo": "a higher policy.entropy",
    "replay": "a higher replay.variety or replay.noise",
}
LEAST_EPISODES, LEAST_ROLLOUTS, ENOUGH_ROLLOUTS = 4, 20, 200


@dataclass(frozen=True)
class Verdict:
    findings: list[str]
    word: Word
    advice: str
    failed: Phase | None = None

    def __str__(self) -> str:
        return "\n".join([*self.findings, f"Verdict: {self.word} - {self.advice}"])


@dataclass(frozen=True)
class Evidence:
    """All that is known of a run. One with no belief has nothing `measured`."""

    name: str  # Of its folder.
    config: Config
    unusual: list[str]  # Settings that the user changed.
    counters: Counters
    scores: Scores  # The best checkpoint's.
    rows: Sequence[Mapping[str, Any]]
    measured: Diagnostics | None


def judge(run: Evidence) -> Verdict:
    scores, measured = run.scores, run.measured
    findings = [*(describe(measured) if measured else []), _describe_returns(scores)]
    if reason := _goal_met(run):
        return Verdict(findings, "reached", reason)
    if (reason := _too_little(run)) or (pair := scores.beside_random()) is None:
        return Verdict(findings, "unknown", f"{reason}. {_enough(run)}")
    above = _clearly_above(*pair)
    if _rising(run) and lead(*pair) > 0:
        advice = f"the return was still rising. Go on with: {_resuming(run, 2)}"
        return Verdict(findings, "improving", advice)
    needs_code = not run.config.belief.state
    fault = measured and first_fault(measured, scores.belief_learned, needs_code)
    if above:
        hint = (
            f" The {fault.phase} may hold it back: {fault.sign}; try {fault.remedy}."
            if fault
            else ""
        )
        advice = f"it is flat, and clearly above random play. {_what_is_better(run)}{hint}"
        return Verdict(findings, "levelled", advice)
    if lead(*pair) > SURE:
        reason = "too few fresh episodes were played to tell it from random play"
        return Verdict(findings, "unknown", f"{reason}. {_enough(run)}")
    fault = fault or Fault(
        "policy", "it is not clearly above random play", MORE_VARIED[run.config.algorithm]
    )
    changed = f"without {', '.join(run.unusual)}, or " if run.unusual else ""
    advice = (
        f"the {fault.phase} phase fell short: {fault.sign}. Train again {changed}with "
        f"{_budget(run, 4)}, or with {fault.remedy}."
    )
    return Verdict(findings, "failed", advice, fault.phase)


def _describe_returns(scores: Scores) -> str:
    if scores.reported is None:
        return "Policy:  too little was played to score it"
    where = "on fresh episodes" if scores.earned else "in training"
    parts = [f"{'reward' if scores.reported.per_step else 'return'} {scores.reported} {where}"]
    if scores.most_likely:
        parts.append(f"most likely actions {scores.most_likely}")
    if scores.random:
        parts.append(f"random play {scores.random}")
    if scores.optimum is not None:
        parts.append(f"best possible {scores.optimum:.4g}")
    return f"Policy:  {'; '.join(parts)}"


def _goal_met(run: Evidence) -> str | None:
    """The user's target is the only goal where there is one."""
    scores, target, score = run.scores, run.config.target, run.scores.earned
    if score is None or score.episodes < LEAST_EPISODES:
        return None
    if target is not None:
        errors = -SURE if scores.confirmed == target else SURE
        return f"it met the target of {target:g}." if scores.meets(score, target, errors) else None
    return scores.reached(score)


def _too_little(run: Evidence) -> str | None:
    scores, counters, policy = run.scores, run.counters, run.config.policy
    if counters.phase != "done":
        return "the run has not finished"
    if scores.earned is None or scores.random is None or scores.earned.episodes < LEAST_EPISODES:
        return "too few fresh episodes were played to score it"
    if (
        scores.earned.per_step
        and not scores.earned.stderr
        and not lead(scores.earned, scores.random)
    ):
        return "no episode ended, and every step paid the same"
    began = counters.policy_began[0] if counters.policy_began else counters.frames
    rollouts = (counters.frames - began) // (policy.horizon * run.config.lanes)
    return (
        f"the policy learned from only {rollouts} rollouts" if rollouts < LEAST_ROLLOUTS else None
    )


def _enough(run: Evidence) -> str:
    if run.counters.phase != "done":
        return f"Go on with: {_resuming(run, 1)}"
    config, counters = run.config, run.counters
    steps = max(
        ENOUGH_ROLLOUTS * config.policy.horizon, counters.episode_steps / HELD_OUT_SHARES[0]
    )
    times = max(steps * config.lanes / max(counters.frames, 1), 4)
    return f"A budget of {_budget(run, times)} would tell."


def _clearly_above(score: Score, random: Score) -> bool:
    """Costs with a long tail give random play a standard error as large as its mean, so a score
    that has removed nine tenths of the cost is clear of it too.
    """
    least = score.mean_return - CLEAR * score.stderr
    tamed = lead(score, random) > 1 and random.mean_return < 10 * least < 0
    return lead(score, random) > CLEAR or tamed


def _rising(run: Evidence) -> bool:
    training, random = run.scores.training, run.scores.random
    if training is None or random is None:
        return False
    key = "reward_per_step" if training.per_step else "return"
    began, ended = (run.counters.policy_began or (0,))[0], run.counters.frames
    curve = [
        ((row["frames"] - began) / (ended - began), row[key]) for row in run.rows if key in row
    ]
    earlier, later = ([y for x, y in curve if low <= x <= high] for low, high in (EARLIER, LATER))
    if not earlier or not later:
        return False
    rise, level = float(np.median(later) - np.median(earlier)), float(np.median(later))
    ours, theirs = in_common_units(training, random)
    gained = abs(ours.mean_return - theirs.mean_return) / (
        (training.steps or 1) if ours is not training else 1
    )
    return rise > max(CLEAR * training.stderr, RISE * min(gained, abs(level)))


def _what_is_better(run: Evidence) -> str:
    scores = run.scores
    goals = {"the target": run.config.target, "the reward_threshold": scores.threshold}
    for name, goal in (goals | {"the best possible": scores.optimum}).items():
        if goal is not None:
            return f"It was not shown to meet {name}, {goal:.4g}, so better may exist."
    return "No best return is known, so better may exist."


def _budget(run: Evidence, times: float) -> str:
    config, words = run.config, []
    if config.frames:
        words.append(f"--frames {_rounded(config.frames * times):.0f}")
    if config.minutes:
        words.append(f"--minutes {_rounded(config.minutes * times):g}")
    return " ".join(words)


def _rounded(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(round(value / unit, 6)) * unit


def _resuming(run: Evidence, times: float) -> str:
    budget = _budget(run, times).split() if times > 1 else []
    if run.config.task.startswith("<"):  # A function, which only Python can name.
        options = "".join(
            f", {key[2:]}={n}" for key, n in zip(budget[::2], budget[1::2], strict=True)
        )
        return f"train({run.config.task[1:-1]}, {run.name!r}, resume=True{options})"
    return shlex.join(
        ["believer", "train", run.config.task, "--out", run.name, "--resume", *budget]
    )
