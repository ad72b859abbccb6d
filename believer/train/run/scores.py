"""Returns of the ordinary episodes played during training, and the choice of best checkpoint."""

import math

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from believer.spec import Score
from believer.train.data.experience import Experience

MIN_EPISODES = 100
LARGE_FALL = 0.1  # Of the peak.


class Scores(BaseModel):
    """What a run has measured of itself. Only its Keeper changes these."""

    training: Score | None = None  # Of the latest ordinary episodes.
    peak: Score | None = None
    earned: Score | None = None  # By these very weights, on episodes that chose nothing.
    random: Score | None = None
    optimum: float | None = None  # Where the task knows it.
    belief_learned: bool = False  # In pretraining.

    @property
    def reported(self) -> Score | None:
        return self.earned or self.training


def whole_returns(reward: Tensor, ended: Tensor) -> list[float]:
    """Of as many whole episodes from each lane of [T, B] as every lane has, to favour none."""
    episode = ended.cumsum(0) - ended.long()
    totals = torch.zeros_like(reward).scatter_add_(0, episode, reward)
    return totals[: ended.sum(0).min()].flatten().tolist()


def score_of(returns: list[float]) -> Score | None:
    if len(returns) < 2:
        return None
    stderr = np.std(returns, ddof=1) / math.sqrt(len(returns))
    return Score(mean_return=float(np.mean(returns)), stderr=stderr, episodes=len(returns))


class Scoreboard:
    """Windows of episodes. None counts that had an oracle, or that was cut, nor a lane's first."""

    def __init__(self, lanes: int) -> None:
        self.running, self.steps = np.zeros(lanes), np.zeros(lanes, np.int64)
        self.waiting = np.ones(lanes, dtype=bool)
        self.spoiled = np.ones(lanes, dtype=bool)
        self.longest = 0  # Of the window's episodes.
        self.window: list[float] = []
        self.previous: list[float] = []

    def record(self, played: Experience, cut: Tensor) -> None:
        columns = (played.reward, played.ended, played.oracle, cut)
        for step in zip(*(column.cpu().numpy() for column in columns), strict=True):
            self.record_step(*step)

    def record_step(
        self, reward: np.ndarray, ended: np.ndarray, oracle: np.ndarray, cut: np.ndarray
    ) -> None:
        self.running += reward
        self.steps += 1
        self.spoiled |= oracle | cut
        counts = ended & ~self.spoiled
        self.window += self.running[counts].tolist()
        self.longest = int(self.steps.max(initial=self.longest, where=counts))
        self.spoiled &= ~ended
        self.running[ended] = self.steps[ended] = 0
        self.waiting &= ~(counts | oracle)

    @property
    def complete(self) -> bool:
        """Until every lane has ended an episode, the window holds too many of the short ones."""
        return len(self.window) >= MIN_EPISODES and not self.waiting.any()

    def score(self) -> Score | None:
        return score_of(self.window if self.complete else self.previous + self.window)

    def turn_over(self) -> None:
        self.previous, self.window = self.window, []
        self.waiting[:], self.longest = True, 0


def holds_up(score: Score | None, peak: Score | None) -> bool:
    """Whether a later checkpoint should replace the best.

    The peak of many noisy scores is partly luck, and training mostly improves. So the later one
    wins unless it is clearly worse. A few disastrous episodes make its own standard error as large
    as its fall, so a large fall of more than the spread of the peak's episodes is always clear.
    """
    if score is None or peak is None:
        return True
    noise = 3 * math.hypot(score.stderr, peak.stderr)
    large = max(peak.stderr * math.sqrt(peak.episodes), LARGE_FALL * abs(peak.mean_return))
    return peak.mean_return - score.mean_return <= min(noise, large)
