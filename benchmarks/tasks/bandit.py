"""Two slot machines whose odds are drawn anew for each episode."""

import functools
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

PULLS = 20


class Bandit(gymnasium.Env):
    """Shows whether the last pull paid, and how many are left. The state is the two odds."""

    observation_space = spaces.Box(0, PULLS, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.odds, self.left = self.np_random.random(2), PULLS
        return np.array([0, self.left], np.float32), {"state": self.odds}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        paid = float(self.np_random.random() < self.odds[action])
        self.left -= 1
        shown = np.array([paid, self.left], np.float32)
        return shown, paid, self.left == 0, False, {"state": self.odds}


@functools.cache
def best_return(one: tuple[int, int] = (0, 0), other: tuple[int, int] = (0, 0)) -> float:
    """By dynamic programming over each arm's wins and losses so far."""
    if sum(one) + sum(other) == PULLS:
        return 0.0
    values = []
    for (wins, losses), rest in ((one, other), (other, one)):
        chance = (wins + 1) / (wins + losses + 2)
        won, lost = best_return((wins + 1, losses), rest), best_return((wins, losses + 1), rest)
        values.append(chance * (1 + won) + (1 - chance) * lost)
    return max(values)
