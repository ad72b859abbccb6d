"""When training ends an episode that the task has not."""

import numpy as np

LEAST_ENDLESS_STEPS = 128
DOUBLING = 0.08  # Of the policy phase, for each doubling of the limit on a task that runs away.


class Cuts:
    """Lanes with episodes of one length would stay in step, so each one's first is cut at random.

    Where the task runs away, or may never end and so never draw its random parameters again, an
    episode is also cut at an age with a heavy tail. Each doubling of age then gets the same share
    of the frames, so an episode that would have ended still has the chance.
    """

    def __init__(
        self, lanes: int, longest: int, time_limit: int | None, first_limit: int, seed: int
    ) -> None:
        """`longest` is the longest episode so far. `first_limit` is 0 unless the task runs away."""
        self.rng = np.random.default_rng([seed, 1])
        self.longest, self.may_be_endless, self.first_limit = (
            longest,
            time_limit is None,
            first_limit,
        )
        self.progress = 0.0  # Of the policy phase.
        self.age = np.zeros(lanes, np.int64)
        self.first_cut = self.rng.integers(
            (first_limit or longest or time_limit or 0) + 1, size=lanes
        )
        self.luck = 1 - self.rng.random(lanes)

    def due(self) -> np.ndarray:
        """The lanes whose episodes end with the next step."""
        steps = self.age + 1
        due = steps == self.first_cut
        if self.first_limit:  # Until the policy can hold it, no episode gets far.
            due |= (
                steps * np.maximum(self.luck, 0.5 ** (self.progress / DOUBLING)) >= self.first_limit
            )
        elif self.may_be_endless:
            due |= steps * self.luck >= max(LEAST_ENDLESS_STEPS, 2 * self.longest)
        return due

    def follow(self, first: np.ndarray, cut: np.ndarray) -> None:
        """`first` lanes have begun an episode, those `cut` because they were made to."""
        self.age += 1
        if first.any():
            self.longest = int(self.age.max(initial=self.longest, where=first & ~cut))
            self.age[first] = self.first_cut[first] = 0
            self.luck[first] = 1 - self.rng.random(first.sum())
