"""A few lines on which phase of a run went wrong, if any, and what to change."""

import math
from dataclasses import dataclass
from typing import Literal

from believer.spec import Score
from believer.train.budget import Position
from believer.train.diagnostics import Diagnostics

Phase = Literal["representation", "belief", "policy"]
LITTLE = 0.05
MAX_ERROR_OVER_SPREAD, MAX_BAYES_DISTANCE, MAX_KALMAN_RATIO = 1.5, 0.15, 1.5
NEAR_BEST = 0.8  # Of the way from random play to the best possible return.


@dataclass(frozen=True)
class Verdict:
    findings: list[str]
    failed: Phase | None  # The earliest, since each phase builds on the one before.
    advice: str

    def __str__(self) -> str:
        ruling = f"the {self.failed} phase fell short. " if self.failed else ""
        return "\n".join([*self.findings, f"Verdict: {ruling}{self.advice}"])


def judge(measured: Diagnostics | None, position: Position) -> Verdict:
    """`position` is the best checkpoint's. A run with no belief has nothing `measured`."""
    findings = [*(_describe(measured) if measured else []), _describe_returns(position)]
    faults: list[tuple[Phase, str | None]] = [
        ("representation", _code_fault(measured) if measured else None),
        ("belief", _belief_fault(measured, position) if measured else None),
        ("policy", _policy_fault(position)),
    ]
    for phase, advice in faults:
        if advice:
            return Verdict(findings, phase, advice)
    partly = (
        ""
        if measured and position.score and position.random_score
        else " in what could be measured"
    )
    return Verdict(findings, None, f"no fault found{partly}.")


def _describe(measured: Diagnostics) -> list[str]:
    code, belief = "the observation leaves nothing of the state hidden", []
    if measured.code_holds is not None:
        code = f"holds {max(measured.code_holds, 0):.0%} of the hidden state"
    if measured.history_sharpens is not None:
        belief.append(f"history removes {max(measured.history_sharpens, 0):.0%} of the error")
    belief.append(f"its error is {measured.error_over_spread:.2f} × its spread")
    if measured.bayes_distance is not None:
        belief.append(f"{measured.bayes_distance:.3f} from Bayes in total variation")
    if measured.kalman_ratio is not None:
        belief.append(f"{measured.kalman_ratio:.2f} × the exact filter's error")
    return [f"Code:    {code}", f"Belief:  {'; '.join(belief)}"]


def _describe_returns(position: Position) -> str:
    if position.score is None:
        return "Policy:  too few episodes ended to score it"
    stderr = round(position.score.stderr, 9)  # Equal returns leave rounding error.
    parts = [f"return {position.score.mean_return:.4g} ± {stderr:.2g} in training"]
    if position.random_score:
        parts.append(f"random play {position.random_score.mean_return:.4g}")
    if position.best_return is not None:
        parts.append(f"best possible {position.best_return:.4g}")
    return f"Policy:  {'; '.join(parts)}"


def _code_fault(measured: Diagnostics) -> str | None:
    if measured.code_holds is not None and measured.code_holds < LITTLE:
        return "Lower representation.kl, or raise the budget or representation.updates."
    return None


def _belief_fault(measured: Diagnostics, position: Position) -> str | None:
    advice = "Raise the budget, belief.updates, belief.refit or belief.memory."
    if (measured.bayes_distance or 0) > MAX_BAYES_DISTANCE:
        return f"The belief is far from Bayes. {advice}"
    if (measured.kalman_ratio or 0) > MAX_KALMAN_RATIO:
        return f"The belief is far from the exact filter. {advice}"
    if measured.error_over_spread > MAX_ERROR_OVER_SPREAD:
        return f"The belief is overconfident. {advice}"
    # A belief that learned from random play, or is exact, is blind only because the policy is.
    excused = position.belief_learned or measured.bayes_distance is not None
    if measured.history_sharpens is not None and measured.history_sharpens < LITTLE and not excused:
        return f"The belief learns nothing from history. {advice} Or give --data."
    return None


def _policy_fault(position: Position) -> str | None:
    score, random, best = position.score, position.random_score, position.best_return
    advice = "Give it a larger budget, or raise policy.entropy or policy.information."
    if score is None or random is None:
        return None
    if best is not None:
        wanted = random.mean_return + NEAR_BEST * (best - random.mean_return)
        return f"It is far from the best return. {advice}" if score.mean_return < wanted else None
    return None if _clearly_above(score, random) else f"It is no better than random play. {advice}"


def _clearly_above(score: Score, other: Score) -> bool:
    return score.mean_return > other.mean_return + 3 * math.hypot(score.stderr, other.stderr)
