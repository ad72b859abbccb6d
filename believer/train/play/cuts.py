"""When training ends an episode that the task has not."""

import numpy as np

LEAST_ENDLESS_STEPS = 128
DOUBLING = 0.08  # Of the policy phase, for each doubling of the limit on a task that runs away.


def grown_limit(first_limit: int, progress: float) -> int:
    """The most steps that an episode may have by now, or 0 for any number."""
    return int(first_limit * 2 ** (progress / DOUBLING))


class Cuts:
    """Cuts an episode for three reasons.

    Lanes with episodes of one length would stay in step for good, so each lane's first is cut at a
    random step. No episode passes the `limit`, if there is one. And where the task declares no time
    limit, an episode far longer than any that has ended may never end, and so never draw the task's
    random parameters again. It is cut at an age with a heavy tail, which gives each doubling of age
    the same share of the frames: one that would have ended still gets the chance.
    """

    def __init__(self, lanes: int, longest: int, time_limit: int | None, seed: int) -> None:
        """`longest` is the longest episode so far."""
        self.rng = np.random.default_rng([seed, 1])
        self.longest, self.may_be_endless, self.limit = longest, time_limit is None, 0
        self.age = np.zeros(lanes, np.int64)
        spread = longest or time_limit or 0
        self.first_cut = self.rng.integers(spread + 1, size=lanes)
        self.luck = 1 - self.rng.random(lanes)

    def due(self) -> np.ndarray:
        """The lanes whose episodes end with the next step."""
        steps = self.age + 1
        due = steps == self.first_cut
        if self.limit:
            due |= (steps >= self.limit) | (steps == self.first_cut % self.limit)
        if self.may_be_endless:
            due |= steps * self.luck >= max(LEAST_ENDLESS_STEPS, 2 * self.longest)
        return due

    def follow(self, first: np.ndarray, cut: np.ndarray) -> None:
        """`first` lanes have begun an episode, those `cut` because they were made to."""
        self.age += 1
        if first.any():
            self.longest = int(self.age.max(initial=self.longest, where=first & ~cut))
            self.age[first] = self.first_cut[first] = 0
            self.luck[first] = 1 - self.rng.random(first.sum())
