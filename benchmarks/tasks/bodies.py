"""Gymnasium's MuJoCo bodies, with their velocities hidden."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class WithoutVelocities(gymnasium.Wrapper):
    """Shows the positions alone. The state is the body's whole observation."""

    def __init__(self, env_id: str) -> None:
        super().__init__(gymnasium.make(env_id, disable_env_checker=True))
        self.positions = self.get_wrapper_attr("observation_structure")["qpos"]
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.positions,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        state, _ = self.env.reset(seed=seed, options=options)
        return state[: self.positions], {"state": state}

    def step(self, action: np.ndarray) -> tuple[Any, Any, bool, bool, dict]:
        state, reward, terminated, truncated, _ = self.env.step(action)
        return state[: self.positions], reward, terminated, truncated, {"state": state}


def hopper() -> gymnasium.Env:
    return WithoutVelocities("Hopper-v5")


def half_cheetah() -> gymnasium.Env:
    return WithoutVelocities("HalfCheetah-v5")
