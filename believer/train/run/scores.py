"""A run's scores, and how two of them compare."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from believer.envs.episodes import standard_error
from believer.spec import Score

LARGE_FALL = 0.1  # Of the peak.
NEAR_BEST = 0.05, 0.1  # Of the way from random play to the optimum, and of the optimum itself.
SURE = 2  # Standard errors by which a score has to pass a target.


class Scores(BaseModel):
    """What a run has measured of itself. Only its Keeper changes these."""

    training: Score | None = None  # Of the latest ordinary episodes.
    peak: Score | None = None
    earned: Score | None = None  # By these very weights, on episodes that chose nothing.
    most_likely: Score | None = None  # Likewise, with the most likely actions.
    random: Score | None = None
    # Where episodes outlast the play, only returns over equally many steps can be compared.
    random_openings: list[Score] = []
    earned_openings: list[Score] = []
    optimum: float | None = None  # Where the task knows it.
    threshold: float | None = None  # The environment's `reward_threshold`.
    endless: bool = False  # It has no time limit, and no episode has been seen to end.
    confirmed: float | None = None  # The target that fresh episodes confirmed, ending the run.
    belief_learned: bool = False  # In pretraining.

    @property
    def reported(self) -> Score | None:
        return self.earned or self.training

    def beside_random(self) -> tuple[Score, Score] | None:
        """What was earned and what random play earns, in the same units."""
        if self.earned is None or self.random is None:
            return None
        pairs = list(zip(self.earned_openings, self.random_openings, strict=False))
        return (
            pairs[-1]
            if self.earned.per_step and pairs
            else in_common_units(self.earned, self.random)
        )

    def meets(self, score: Score | None, target: float, errors: float = SURE) -> bool:
        """Whether `score` passes `target` by that many standard `errors`."""
        if score is None:
            return False
        if score.per_step:  # A target that was meant as a return must not be met by any play.
            beats_random = self.random is not None and lead(score, self.random) > 3
            if not (self.endless and beats_random):
                return False
        return score.mean_return - errors * score.stderr >= target

    def reached(self, score: Score | None, errors: float = 0) -> str | None:
        """How `score` reaches the task's own goal, if it does. Near an optimum, by `errors`."""
        if score is None:
            return None
        if self.threshold is not None and self.meets(score, self.threshold):
            return f"it met the environment's reward_threshold of {self.threshold:g}."
        if (best := self.optimum) is not None and self.random:
            random = in_common_units(self.random, score)[0].mean_return
            slack = min(NEAR_BEST[0] * (best - random), NEAR_BEST[1] * abs(best))
            if self.meets(score, best - slack, errors) and self.meets(score, best - 2 * slack, 1):
                return f"it is near the best possible return, {best:.4g}."
        return None


def score_of(returns: Sequence[float], steps: float | None = None) -> Score | None:
    """With `steps`, each of `returns` is a lane's reward per step."""
    if len(returns) < 2:
        return None
    return Score(
        mean_return=float(np.mean(returns)),
        stderr=standard_error(np.asarray(returns)),
        episodes=len(returns),
        per_step=steps is not None,
        steps=steps,
    )


def score_play(reward: Tensor, ended: Tensor, counted: Tensor | None = None) -> Score | None:
    """Of play [T, B] from a reset: as many whole episodes from each lane as every lane has, so that
    short ones are not favoured. If some lane has none, the reward per step.

    A lane whose agent was away for a time, by `counted`, may have fewer. One whose agent never
    came is left out.
    """
    if counted is not None and (came := counted.any(0)).any():
        reward, ended, counted = reward[:, came], ended[:, came], counted[:, came]
    reward, (steps, lanes) = reward.double(), reward.shape
    episode = ended.cumsum(0) - ended.long()
    totals = torch.zeros_like(reward).scatter_add_(0, episode, reward)
    ends = ended.sum(0)
    stayed = ends >= 0 if counted is None else (~counted).sum(0) <= ends
    taken = ends.clamp(max=ends[stayed].min() if stayed.any() else ends.max())
    whole = score_of(totals[torch.arange(steps, device=ends.device)[:, None] < taken].tolist())
    pieces = reward.T if lanes > 1 else reward[:, 0].tensor_split(min(steps, 4))
    length = steps * lanes / (int(ended.sum()) or lanes)
    return whole or score_of([piece.mean().item() for piece in pieces], length)


def score_openings(reward: Tensor, ended: Tensor, counted: Tensor) -> list[Score]:
    """The returns of the episodes that play [T, B] opens with, over 1, 2, 3, 4, 6, 8... steps."""
    so_far = (reward.double() * (ended.cumsum(0) == ended.long())).cumsum(0)[:, counted[0]]
    lengths = sorted({int(2 ** (half / 2) + 0.5) for half in range(64)})
    scores = (score_of(so_far[steps - 1].tolist()) for steps in lengths if steps <= len(so_far))
    return list(filter(None, scores))


def in_common_units(one: Score, other: Score) -> tuple[Score, Score]:
    """Beside a return, a reward per step stands for the return of the steps that were seen."""

    def as_return(score: Score) -> Score:
        steps = score.steps or 1
        mean, stderr = score.mean_return * steps, score.stderr * steps
        return Score(mean_return=mean, stderr=stderr, episodes=score.episodes)

    return (one, other) if one.per_step == other.per_step else (as_return(one), as_return(other))


def lead(score: Score, other: Score) -> float:
    """How far `score` lies above `other`, in standard errors."""
    score, other = in_common_units(score, other)
    rounding = 1e-6 * abs(other.mean_return) + 1e-30
    return (score.mean_return - other.mean_return) / math.hypot(
        score.stderr, other.stderr, rounding
    )


def holds_up(score: Score | None, peak: Score | None) -> bool:
    """Whether a later checkpoint should replace the best.

    The peak of many noisy scores is partly luck, and training mostly improves. So the later one
    wins unless it is clearly worse. A few disastrous episodes make its own standard error as large
    as its fall, so a large fall of more than the spread of the peak's episodes is always clear.
    """
    if score is None or peak is None:
        return True
    score, peak = in_common_units(score, peak)
    large = max(peak.stderr * math.sqrt(peak.episodes), LARGE_FALL * abs(peak.mean_return))
    return lead(score, peak) >= -3 and peak.mean_return - score.mean_return <= large
