"""A built-in task whose every step waits, as one in another program would."""

import time
from typing import Any

import gymnasium

from believer.envs.tasks import gymnasium_id

SECONDS = 0.02


class Waiting(gymnasium.Wrapper):
    def __init__(self, task: str, seconds: float = SECONDS) -> None:
        super().__init__(gymnasium.make(gymnasium_id(task), disable_env_checker=True))
        self.seconds = seconds

    def step(self, action: Any) -> Any:
        if self.seconds:
            time.sleep(self.seconds)
        return self.env.step(action)
