"""Scores the ordinary play of training, a window at a time."""

import numpy as np
from torch import Tensor

from believer.spec import Score
from believer.train.data.experience import Experience
from believer.train.run.scores import score_of

MIN_EPISODES = 100
MIN_LONG_EPISODES, LONG_WINDOW = 16, 32_000  # Fewer serve once a window has this many frames.


class Scoreboard:
    """No episode counts that had an oracle, or that was cut, nor a lane's first.

    It scores `per_step` until a window of whole episodes is complete.
    """

    def __init__(self, lanes: int, per_step: bool = False) -> None:
        self.per_step = per_step
        self.running, self.steps = np.zeros(lanes), np.zeros(lanes, np.int64)
        self.spoiled = np.ones(lanes, dtype=bool)
        self.longest = 0  # Of the episodes that ended by themselves.
        self.window: list[float] = []
        self.turn_over()

    def turn_over(self) -> None:
        lanes = len(self.running)
        self.previous, self.window = self.window, []
        self.waiting = np.ones(lanes, dtype=bool)
        self.rewards, self.frames = np.zeros(lanes), np.zeros(lanes, np.int64)

    def record(self, played: Experience, cut: Tensor) -> None:
        columns = (played.reward, played.ended, played.oracle, cut)
        for step in zip(*(column.cpu().numpy() for column in columns), strict=True):
            self.record_step(*step)
        self.waiting &= played.counted.any(0).cpu().numpy()  # An agent may be away for good.
        self.per_step &= not self._has_episodes

    def record_step(
        self, reward: np.ndarray, ended: np.ndarray, oracle: np.ndarray, cut: np.ndarray
    ) -> None:
        self.running += reward
        self.steps += 1
        self.rewards += reward * ~oracle
        self.frames += ~oracle
        self.spoiled |= oracle | cut
        counts = ended & ~self.spoiled
        self.window += self.running[counts].tolist()
        self.longest = int(self.steps.max(initial=self.longest, where=ended & ~cut))
        self.spoiled &= ~ended
        self.running[ended] = self.steps[ended] = 0
        self.waiting &= ~(counts | oracle)

    @property
    def _has_episodes(self) -> bool:
        """Until every lane has ended an episode, the window holds too many of the short ones."""
        least = MIN_LONG_EPISODES if self.frames.sum() >= LONG_WINDOW else MIN_EPISODES
        return len(self.window) >= least and not self.waiting.any()

    @property
    def complete(self) -> bool:
        return self.per_step or self._has_episodes

    def score(self) -> Score | None:
        if self.per_step:
            played = self.frames > 0
            rates = self.rewards[played] / self.frames[played]
            return score_of(rates.tolist(), max(self.longest, int(self.steps.max())))
        return score_of(self.window if self.complete else self.previous + self.window)
