"""Tiger: listen until sure enough, then open the door without the tiger."""

import numpy as np
from gymnasium import spaces
from pydantic import Field

from believer.envs.beliefs import DiscreteBelief, bayes_filter
from believer.envs.planning import action_values, ask_or_commit
from believer.envs.tasks.base import Arguments, Task

LISTEN, OPEN_LEFT, OPEN_RIGHT = 0, 1, 2
NOTHING, HEARD_LEFT, HEARD_RIGHT = 0, 1, 2
# [action, the tiger's side]
_REWARDS = np.array([[-1.0, -1.0], [-100.0, 10.0], [10.0, -100.0]])


class TigerArguments(Arguments):
    accuracy: float = Field(0.8, ge=0, le=1)


class Tiger(Task):
    arguments = TigerArguments

    def _build(self) -> None:
        self.observation_space = spaces.Discrete(3)
        self.state_space = spaces.Discrete(2)
        self.action_space = spaces.Discrete(3)
        self.time_limit = 50

        right, wrong = self.args.accuracy, 1 - self.args.accuracy
        self._answers = np.array([[right, wrong], [wrong, right]])  # [side, side heard]
        self.side = np.zeros(self.lanes, np.int64)  # 0 left, 1 right
        self.heard = np.zeros(self.lanes, np.int64)
        # Times heard left less times heard right: all that the history says.
        self._lead = np.zeros(self.lanes, np.int64)
        self._lead_change = np.array([0, 1, -1])

    def _restart(self, lanes: np.ndarray) -> None:
        self.side[lanes] = self.rng.random(len(lanes)) < 0.5
        self.heard[lanes] = NOTHING
        self._lead[lanes] = 0

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        opened = actions != LISTEN
        misheard = self.rng.random(self.lanes) >= self.args.accuracy
        self.heard = HEARD_LEFT + (self.side ^ misheard)
        self.heard[opened] = NOTHING
        self._lead += self._lead_change.take(self.heard)
        return _REWARDS[actions, self.side], opened

    def observe(self) -> np.ndarray:
        return self.heard.copy()

    def state(self) -> np.ndarray:
        return self.side.copy()

    def exact_belief(self, lane: int) -> DiscreteBelief:
        lead = int(self._lead[lane])
        likelihood = self._answers[:, int(lead < 0)] ** abs(lead)
        return DiscreteBelief([0, 1], bayes_filter(np.full(2, 0.5), likelihood))

    def best_return(self) -> float:
        pomdp = ask_or_commit(self._answers, -_REWARDS[LISTEN, 0], _REWARDS[OPEN_LEFT:])
        return float(action_values(pomdp, self.time_limit).max())
