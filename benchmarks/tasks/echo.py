"""Tasks whose state leaves out what has to be remembered."""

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

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.steps += 1
        shown, ended = np.array([0, 0, self.steps], np.float32), self.steps == WAIT
        return shown, float(ended and action == self.lamp), ended, False, {"state": shown}


class Detour(Echo):
    """The lamp has to be named one step before it pays, so no immediate reward teaches it."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self.named = None
        return super().reset(seed=seed)

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self.named = action if self.steps == WAIT - 2 else self.named
        return super().step(self.named)
