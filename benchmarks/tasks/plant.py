"""An unstable plant whose gain is hidden."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

STEPS, TICK, LARGEST_FORCE = 200, 0.1, 3.0


class UnstablePlant(gymnasium.Env):
    """A mass on a hilltop, seen through a noisy position sensor."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-LARGEST_FORCE, LARGEST_FORCE, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.x, self.v = self.np_random.normal(0, 0.5, 2).tolist()
        self.gain, self.steps = self.np_random.uniform(0.7, 1.3), 0
        return self._observe(), self._info()

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        force = min(max(float(action[0]), -LARGEST_FORCE), LARGEST_FORCE)
        self.v += TICK * (self.gain * force + 0.1 * self.x + 0.2 * self.np_random.normal())
        self.x += TICK * self.v
        self.steps += 1
        cost = self.x**2 + 0.1 * self.v**2 + 0.01 * force**2
        return self._observe(), -cost, False, self.steps >= STEPS, self._info()

    def _observe(self) -> np.ndarray:
        return np.array([self.x + 0.05 * self.np_random.normal()], np.float32)

    def _info(self) -> dict:
        return {"state": np.array([self.x, self.v, self.gain], np.float32)}
