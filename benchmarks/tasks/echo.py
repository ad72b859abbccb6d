"""A task whose state only repeats its observation."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

WAIT = 3


class Echo(gymnasium.Env):
    """One of two lamps flashes once. Naming it at the last step pays 1."""

    observation_space = spaces.Box(0, WAIT, (3,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.lamp, self.steps = int(self.np_random.integers(2)), 0
        shown = np.eye(3, dtype=np.float32)[self.lamp]
        return shown, {"state": shown}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self.steps += 1
        shown, ended = np.array([0, 0, self.steps], np.float32), self.steps == WAIT
        return shown, float(ended and action == self.lamp), ended, False, {"state": shown}
