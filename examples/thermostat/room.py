"""An environment of your own: hold a room at 21 °C with a poor thermometer and a hidden draught."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Room(gymnasium.Env):
    observation_space = spaces.Dict(thermometer=spaces.Box(-50, 100, (1,), np.float32))
    action_space = spaces.Box(0, 1, (1,), np.float32)  # The heater's power.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.temperature = self.np_random.uniform(17, 25)
        self.draught = self.np_random.uniform(0.2, 0.8)
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        self.temperature += float(action[0]) - self.draught
        observation, info = self._observe()
        return observation, -abs(self.temperature - 21), False, False, info

    def _observe(self) -> tuple[Any, dict]:
        reading = self.temperature + self.np_random.normal(0, 2)
        # Training reads info["state"]. The deployed agent is given the observation alone.
        state = np.array([self.temperature, self.draught], np.float32)
        return {"thermometer": np.array([reading], np.float32)}, {"state": state}


def make() -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(Room(), 60)
