"""Scores the ordinary play of training, a window at a time."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from believer.spec import Score
from believer.train.data.experience import Experience
from believer.train.run.scores import score_of

MIN_EPISODES = 100
MIN_LONG_EPISODES, LONG_WINDOW = 16, 32_000  # Fewer serve once a window has this many frames.
ABSENCE = 4  # Turns of all lanes, after which a cluster's slow or lost lane is not waited for.
ALL = slice(None)

Places = slice | np.ndarray


class Scoreboard:
    """No episode counts that had an oracle, or that was cut, nor a lane's first.

    It scores `per_step` until a window of whole episodes is complete.
    """

    def __init__(self, lanes: int, per_step: bool = False) -> None:
        self.per_step = per_step
        self.running, self.steps = np.zeros(lanes), np.zeros(lanes, np.int64)
        self.spoiled = np.ones(lanes, dtype=bool)
        self.columns, self.last_seen = 0, np.zeros(lanes, np.int64)  # By a count of columns.
        self.longest = 0  # Of the episodes that ended by themselves.
        self.window: list[float] = []
        self.turn_over()

    def turn_over(self) -> None:
        lanes = len(self.running)
        self.previous, self.window = self.window, []
        self.waiting = np.ones(lanes, dtype=bool)
        self.rewards, self.frames = np.zeros(lanes), np.zeros(lanes, np.int64)

    def record(self, played: Experience, cut: Tensor, lanes: Tensor | None = None) -> None:
        """On a cluster, `lanes` names the lane that each column continues."""
        tensors = (played.reward, played.ended, played.oracle, cut, played.counted)
        *arrays, counted = (tensor.cpu().numpy() for tensor in tensors)
        for columns, at in [(ALL, ALL)] if lanes is None else self._turns(lanes.cpu().numpy()):
            for reward, ended, oracle, was_cut in zip(
                *(a[:, columns] for a in arrays), strict=True
            ):
                self.record_step(reward, ended, oracle, was_cut, at)
            self.waiting[at] &= counted[:, columns].any(0)  # An agent may be away for good.
        self.waiting &= self.columns - self.last_seen <= ABSENCE * len(self.waiting)
        self.per_step &= not self._has_episodes

    def _turns(self, lanes: np.ndarray) -> Iterator[tuple[Places, Places]]:
        """Columns and their lanes, so that no lane comes twice in one turn."""
        if (more := lanes.max() + 1 - len(self.running)) > 0:
            for name in ("running", "steps", "rewards", "frames", "last_seen"):
                setattr(self, name, np.pad(getattr(self, name), (0, more)))
            self.spoiled, self.waiting = (
                np.pad(flags, (0, more), constant_values=True)
                for flags in (self.spoiled, self.waiting)
            )
        self.columns += len(lanes)
        self.last_seen[lanes] = self.columns
        left = np.arange(len(lanes))
        while len(left):
            at, earliest = np.unique(lanes[left], return_index=True)
            yield left[earliest], at
            left = np.delete(left, earliest)

    def record_step(
        self,
        reward: np.ndarray,
        ended: np.ndarray,
        oracle: np.ndarray,
        cut: np.ndarray,
        at: Places = ALL,
    ) -> None:
        running, steps = self.running[at] + reward, self.steps[at] + 1
        self.rewards[at] += reward * ~oracle
        self.frames[at] += ~oracle
        spoiled = self.spoiled[at] | oracle | cut
        counts = ended & ~spoiled
        self.window += running[counts].tolist()
        self.longest = int(steps.max(initial=self.longest, where=ended & ~cut))
        running[ended] = steps[ended] = 0
        self.running[at], self.steps[at], self.spoiled[at] = running, steps, spoiled & ~ended
        self.waiting[at] &= ~(counts | oracle)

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
