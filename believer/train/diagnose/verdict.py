"""A few lines on which phase of a run went wrong, if any, and what to change."""

import math
from dataclasses import dataclass
from typing import Literal

from believer.spec import Score
from believer.train.agent.belief import CodeBelief
from believer.train.data.episodes import Episodes
from believer.train.diagnose.diagnostics import Diagnostics, diagnose
from believer.train.networks.bundle import Networks
from believer.train.run.scores import Scores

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


def examine(
    networks: Networks, scores: Scores, held_out: Episodes | None, belief: CodeBelief | None = None
) -> tuple[Diagnostics | None, Verdict]:
    """`belief` is at each held-out frame, if it is known already."""
    measured = diagnose(networks, held_out, belief) if held_out else None
    return measured, judge(measured, scores)


def judge(measured: Diagnostics | None, scores: Scores) -> Verdict:
    """`scores` are the best checkpoint's. A run with no belief has nothing `measured`."""
    findings = [*(_describe(measured) if measured else []), _describe_returns(scores)]
    faults: list[tuple[Phase, str | None]] = [
        ("representation", _code_fault(measured) if measured else None),
        ("belief", _belief_fault(measured, scores) if measured else None),
        ("policy", _policy_fault(scores)),
    ]
    for phase, advice in faults:
        if advice:
            return Verdict(findings, phase, advice)
    partly = "" if measured and scores.reported and scores.random else " in what could be measured"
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


def _describe_returns(scores: Scores) -> str:
    if scores.reported is None:
        return "Policy:  too few episodes ended to score it"
    stderr = round(scores.reported.stderr, 9)  # Equal returns leave rounding error.
    where = "on fresh episodes" if scores.earned else "in training"
    parts = [f"return {scores.reported.mean_return:.4g} ± {stderr:.2g} {where}"]
    if scores.random:
        parts.append(f"random play {scores.random.mean_return:.4g}")
    if scores.optimum is not None:
        parts.append(f"best possible {scores.optimum:.4g}")
    return f"Policy:  {'; '.join(parts)}"


def _code_fault(measured: Diagnostics) -> str | None:
    if measured.code_holds is not None and measured.code_holds < LITTLE:
        return "Lower representation.kl, or raise the budget or representation.updates."
    return None


def _belief_fault(measured: Diagnostics, scores: Scores) -> str | None:
    advice = "Raise the budget, belief.updates, belief.refit or belief.memory."
    if (measured.bayes_distance or 0) > MAX_BAYES_DISTANCE:
        return f"The belief is far from Bayes. {advice}"
    if (measured.kalman_ratio or 0) > MAX_KALMAN_RATIO:
        return f"The belief is far from the exact filter. {advice}"
    if measured.error_over_spread > MAX_ERROR_OVER_SPREAD:
        return f"The belief is overconfident. {advice}"
    # A belief that learned from random play, or is exact, is blind only because the policy is.
    excused = scores.belief_learned or measured.bayes_distance is not None
    if measured.history_sharpens is not None and measured.history_sharpens < LITTLE and not excused:
        return f"The belief learns nothing from history. {advice} Or give --data."
    return None


def _policy_fault(scores: Scores) -> str | None:
    score, random, best = scores.reported, scores.random, scores.optimum
    advice = "Give it a larger budget, or raise policy.entropy or policy.information."
    if score is None or random is None:
        return None
    if best is not None:
        wanted = random.mean_return + NEAR_BEST * (best - random.mean_return)
        return f"It is far from the best return. {advice}" if score.mean_return < wanted else None
    return None if _clearly_above(score, random) else f"It is no better than random play. {advice}"


def _clearly_above(score: Score, other: Score) -> bool:
    return score.mean_return > other.mean_return + 3 * math.hypot(score.stderr, other.stderr)
