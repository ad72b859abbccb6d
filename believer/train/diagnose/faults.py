"""What the diagnostics say about the state code and the belief."""

from typing import Literal, NamedTuple

from believer.train.diagnose.diagnostics import Diagnostics

Phase = Literal["representation", "belief", "policy"]
LITTLE = 0.05
MAX_ERROR_OVER_SPREAD, MAX_BAYES_DISTANCE, MAX_KALMAN_RATIO = 1.5, 0.15, 1.5


class Fault(NamedTuple):
    phase: Phase
    sign: str
    remedy: str  # Settings to try, beside a larger budget.


def describe(measured: Diagnostics) -> list[str]:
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


def first_fault(measured: Diagnostics, belief_learned: bool, needs_code: bool) -> Fault | None:
    """Each phase builds on the one before. A policy that reads the state's estimate, and so no
    longer `needs_code`, is not held back by a poor one.
    """
    if needs_code and measured.code_holds is not None and measured.code_holds < LITTLE:
        remedy = "a lower representation.kl or more representation.updates"
        return Fault("representation", "the code holds next to nothing of the state", remedy)
    # A belief that learned from random play, or is exact, is blind only because the policy is.
    excused = belief_learned or measured.bayes_distance is not None
    blind = measured.history_sharpens is not None and measured.history_sharpens < LITTLE
    signs = {
        "it is far from Bayes": (measured.bayes_distance or 0) > MAX_BAYES_DISTANCE,
        "it is far from the exact filter": (measured.kalman_ratio or 0) > MAX_KALMAN_RATIO,
        "it is overconfident": measured.error_over_spread > MAX_ERROR_OVER_SPREAD,
        "it learns nothing from history": blind and not excused,
    }
    remedy = "more belief.updates, belief.refit or belief.memory, or --data"
    return next((Fault("belief", sign, remedy) for sign, shows in signs.items() if shows), None)
