"""RockSample(7, 8), from Smith and Simmons (2004)."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SIDE, STEPS, START = 7, 100, (0, 3)
ROCKS = ((2, 0), (0, 1), (3, 1), (6, 3), (2, 4), (3, 4), (5, 5), (1, 6))
MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))
SAMPLE, FIRST_CHECK = 4, 5
NOTHING, GOOD, BAD = range(3)
HALF_EFFICIENCY_DISTANCE = 20


class RockSample(gymnasium.Env):
    """A rover checks rocks from afar, samples the good ones, and leaves by the east edge."""

    observation_space = spaces.MultiDiscrete([SIDE, SIDE, 3])
    state_space = spaces.MultiDiscrete([SIDE, SIDE] + [2] * len(ROCKS))
    action_space = spaces.Discrete(FIRST_CHECK + len(ROCKS))

    def __init__(self, discount: float = 1.0) -> None:
        """With a `discount`, an episode's rewards add up to its discounted return."""
        self.discount = discount

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.place, self.steps = START, 0
        self.good = self.np_random.integers(2, size=len(ROCKS)).tolist()
        return self._observe(NOTHING), self._info()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        reward, reading, left = 0, NOTHING, False
        if action < SAMPLE:
            x, y = self.place[0] + MOVES[action][0], self.place[1] + MOVES[action][1]
            left = x == SIDE
            reward = 10 * left
            if 0 <= x < SIDE and 0 <= y < SIDE:
                self.place = (x, y)
        elif action >= FIRST_CHECK:
            rock = action - FIRST_CHECK
            efficiency = 2 ** (-math.dist(self.place, ROCKS[rock]) / HALF_EFFICIENCY_DISTANCE)
            truthful = self.np_random.random() < (1 + efficiency) / 2
            reading = GOOD if self.good[rock] == truthful else BAD
        elif self.place in ROCKS:
            rock = ROCKS.index(self.place)
            reward, self.good[rock] = 10 if self.good[rock] else -10, 0
        paid = reward * self.discount**self.steps
        self.steps += 1
        return self._observe(reading), paid, left, self.steps >= STEPS, self._info()

    def _observe(self, reading: int) -> np.ndarray:
        return np.array([*self.place, reading])

    def _info(self) -> dict:
        return {"state": np.array([*self.place, *self.good])}
