"""T-maze: carry one cue down a corridor, and turn the way that it said."""

import numpy as np
from gymnasium import spaces
from pydantic import Field

from believer.envs.beliefs import DiscreteBelief
from believer.envs.tasks.base import Arguments, Task

FORWARD, LEFT, RIGHT = 0, 1, 2
CORRIDOR, JUNCTION, CUE_LEFT, CUE_RIGHT = 0, 1, 2, 3


class TMazeArguments(Arguments):
    length: int = Field(10, ge=1, le=100_000)


class TMaze(Task):
    """The time limit is one of the rules, so the state includes the clock."""

    arguments = TMazeArguments

    def _build(self) -> None:
        self.observation_space = spaces.Discrete(4)
        self.state_space = spaces.Box(0.0, 1.0, (3,), np.float32)
        self.action_space = spaces.Discrete(3)
        self.time_limit = 5 * self.args.length

        self.cue = np.zeros(self.lanes, np.int64)  # 0 left, 1 right
        self.position = np.zeros(self.lanes, np.int64)  # The junction is at `length`.

    def _restart(self, lanes: np.ndarray) -> None:
        self.cue[lanes] = self.rng.random(len(lanes)) < 0.5
        self.position[lanes] = 0

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at_junction, forward = self.position == self.args.length, actions == FORWARD
        self.position += forward & ~at_junction
        won = at_junction & (actions == LEFT + self.cue)
        ended = (at_junction & ~forward) | (self.steps >= self.time_limit)
        return 2.0 * won - ended, ended

    def observe(self) -> np.ndarray:
        return np.where(self.steps, self.position == self.args.length, CUE_LEFT + self.cue)

    def state(self) -> np.ndarray:
        state = np.empty((self.lanes, 3), np.float32)
        state[:, 0] = self.cue
        state[:, 1] = self.position / self.args.length
        state[:, 2] = self.steps / self.time_limit
        return state

    def exact_belief(self, lane: int) -> DiscreteBelief:
        # The state with the other cue is listed too, as what a learned belief could mistake it for.
        states = np.tile(self.state()[lane], (2, 1))
        states[:, 0] = 0, 1
        return DiscreteBelief(list(states), np.eye(2)[self.cue[lane]])

    def best_return(self) -> float:
        return 1.0
