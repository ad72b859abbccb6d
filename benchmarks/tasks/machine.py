"""A machine that wears out unseen, and can be inspected or overhauled."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SHIFTS, WEAR = 60, 0.06
GOOD_PART = 0.9, 0.5  # From a sound machine, and from a worn one.
INSPECTION_COST, OVERHAUL_COST = 0.3, 2.0
RUN, INSPECT, OVERHAUL = range(3)
NOTHING, GOOD, FAULTY, SOUND, WORN = range(5)


class Machine(gymnasium.Env):
    """Each shift makes a part, worth 1 if it is good. An overhaul comes first, and an inspection
    shows what state the machine made the part in. It may then wear.
    """

    observation_space = spaces.Dict(report=spaces.Discrete(5), shift=spaces.Box(0, SHIFTS, ()))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.worn, self.shift = False, 0
        return self._observe(NOTHING), {"state": {"worn": self.worn}}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self.worn = self.worn and bool(action != OVERHAUL)
        good = self.np_random.random() < GOOD_PART[self.worn]
        report = SOUND + self.worn if action == INSPECT else FAULTY - good
        reward = good - (0, INSPECTION_COST, OVERHAUL_COST)[action]
        self.worn = self.worn or self.np_random.random() < WEAR
        self.shift += 1
        return (
            self._observe(report),
            reward,
            self.shift == SHIFTS,
            False,
            {"state": {"worn": self.worn}},
        )

    def _observe(self, report: int) -> dict:
        return {"report": report, "shift": np.array(self.shift, np.float32)}


def best_return() -> float:
    """By dynamic programming over a fine grid of the chance that it is worn."""
    worn = np.linspace(0, 1, 4001)
    good = (1 - worn) * GOOD_PART[0] + worn * GOOD_PART[1]
    seen = (worn * GOOD_PART[1] / good, worn * (1 - GOOD_PART[1]) / (1 - good), 0, 1)
    value = np.zeros_like(worn)
    for _ in range(SHIFTS):
        if_good, if_faulty, if_sound, if_worn = (
            np.interp(p + (1 - p) * WEAR, worn, value) for p in seen
        )
        running = good + good * if_good + (1 - good) * if_faulty
        inspecting = good - INSPECTION_COST + (1 - worn) * if_sound + worn * if_worn
        value = np.maximum(np.maximum(running, inspecting), running[0] - OVERHAUL_COST)
    return float(value[0])
