"""Three prices whose drifts wander unseen."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

DAYS, ASSETS, PERSISTENCE, NOISE = 100, 3, 0.95, 2.0


class Market(gymnasium.Env):
    """A position x earns x times the day's change, less ½ x² for risk. Drifts have variance 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (ASSETS,))
    action_space = spaces.Box(-5, 5, (ASSETS,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.drift, self.day = self.np_random.normal(size=ASSETS), 0
        return np.zeros(ASSETS, np.float32), {"state": self.drift}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        noise, shock = self.np_random.normal(size=(2, ASSETS))
        change = self.drift + NOISE * noise
        self.drift = PERSISTENCE * self.drift + (1 - PERSISTENCE**2) ** 0.5 * shock
        self.day += 1
        reward = float(action @ (change - action / 2))
        return change.astype(np.float32), reward, False, self.day == DAYS, {"state": self.drift}


def best_return() -> float:
    """The best position is the Kalman filter's estimate, which earns half of its variance."""
    unknown, total = 1.0, 0.0
    for _ in range(DAYS):
        total += ASSETS * (1 - unknown) / 2
        unknown = PERSISTENCE**2 / (1 / unknown + 1 / NOISE**2) + 1 - PERSISTENCE**2
    return total
