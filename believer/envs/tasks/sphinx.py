"""Sphinx and its two variants: pay for a hint, remember it, and open the right box."""

import numpy as np
from gymnasium import spaces
from pydantic import Field

from believer.envs.beliefs import DiscreteBelief, bayes_filter
from believer.envs.planning import action_values, ask_or_commit
from believer.envs.tasks import grid
from believer.envs.tasks.base import Arguments, Task

SIZE = 8
SPHINX_AT = (1, 1)
BOXES = ((6, 1), (6, 6), (1, 6))
ASKING_TILES = ((1, 2), (2, 1))
# No start is further than this from a first hint, and no box from there, turns included.
_LONGEST_ERRAND = 26


class SphinxArguments(Arguments):
    cost: float = Field(0.2, ge=0)
    noise: float = Field(0.0, ge=0, le=1)


class LyingArguments(SphinxArguments):
    cost: float = Field(0.05, ge=0)
    noise: float = Field(0.5, ge=0, le=1)


def _floor_plan() -> np.ndarray:
    plan = np.full((SIZE, SIZE), grid.WALL, np.uint8)
    plan[1:-1, 1:-1] = grid.EMPTY
    plan[SPHINX_AT] = grid.SPHINX
    for box in BOXES:
        plan[box] = grid.BOX
    return plan


class Sphinx(Task):
    """There are few distinct frames, so each is drawn once and a step only looks things up."""

    arguments = SphinxArguments

    def _build(self) -> None:
        self.observation_space = grid.grid_space(SIZE)
        self.state_space = grid.grid_space(SIZE)
        self.action_space = spaces.Discrete(3)
        self.time_limit = 100

        plan = _floor_plan()
        x, y, heading = grid.pose_table(SIZE)
        asking = np.any([(x == i) & (y == j) for i, j in ASKING_TILES], axis=0)
        self._starts = np.flatnonzero((plan[x, y] == grid.EMPTY) & ~asking)
        self._box_at = np.select([(x == i) & (y == j) for i, j in BOXES], [0, 1, 2], -1)
        self._moves = grid.move_table((plan == grid.EMPTY) | (plan == grid.BOX))
        self._asks = asking[self._moves] & (np.arange(3) == grid.FORWARD)
        # [prize, hint]
        self._answers = (1 - self.args.noise) * np.eye(3) + self.args.noise / 3

        # Indexed by the marked box (the last marks none), the hint and the pose.
        frames = np.zeros((4, 4, len(x), SIZE, SIZE, 3), np.uint8)
        frames[..., 0] = plan
        frames[:, :, np.arange(len(x)), x, y, 2] = heading + 1
        frames[:, :, :, *SPHINX_AT, 1] = np.arange(4)[:, None]
        for prize, box in enumerate(BOXES):
            frames[prize, :, :, *box, 0] = grid.PRIZE
        self._frames = frames.reshape(-1, SIZE, SIZE, 3)

        self.pose = np.zeros(self.lanes, np.int64)
        self.prize = np.zeros(self.lanes, np.int64)
        self.hint = np.full(self.lanes, grid.SILENCE)
        self._heard = np.zeros((self.lanes, 3), np.int64)

    def _restart(self, lanes: np.ndarray) -> None:
        draw = self._choose(3 * len(self._starts), len(lanes))
        self.pose[lanes] = self._starts[draw // 3]
        self.prize[lanes] = draw % 3
        self.hint[lanes] = grid.SILENCE
        self._heard[lanes] = 0

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        move = self.pose * 3 + actions
        self.pose = self._moves.take(move)
        box = self._box_at.take(self.pose)
        reward = (box == self.prize).astype(np.float64)
        self.hint.fill(grid.SILENCE)
        (asking,) = self._asks.take(move).nonzero()
        if len(asking):
            hint = self.prize[asking]
            if self.args.noise:
                at_random = self.rng.random(len(asking)) < self.args.noise
                hint = np.where(at_random, self._choose(3, len(asking)), hint)
            self.hint[asking] = hint
            self._heard[asking, hint] += 1
            reward[asking] = -self.args.cost
        return reward, box >= 0

    def observe(self) -> np.ndarray:
        return self._draw(3, slice(None))

    def state(self) -> np.ndarray:
        return self._draw(self.prize, slice(None))

    def _draw(self, marked: np.ndarray | int, lanes: np.ndarray | slice) -> np.ndarray:
        index = (marked * 4 + self.hint[lanes]) * len(self._moves) + self.pose[lanes]
        return self._frames.take(index, axis=0)

    def exact_belief(self, lane: int) -> DiscreteBelief:
        likelihood = (self._answers ** self._heard[lane]).prod(1)
        states = self._draw(np.arange(3), np.full(3, lane))
        return DiscreteBelief(list(states), bayes_filter(np.full(3, 1 / 3), likelihood))

    def best_return(self) -> float | None:
        # Walking is free, so the task is to ask or to open. The time left for asking depends on
        # the start, and the answer stands only where the least and the most time give the same.
        pomdp = ask_or_commit(self._answers, self.args.cost, np.eye(3))
        least, most = (
            action_values(pomdp, horizon).max()
            for horizon in (self.time_limit - _LONGEST_ERRAND, self.time_limit)
        )
        return float(least) if most - least < 1e-4 else None


class LyingSphinx(Sphinx):
    arguments = LyingArguments


class NoisyTVSphinx(Sphinx):
    """The border flickers, alike in the observation and the state."""

    def _build(self) -> None:
        super()._build()
        self._border = np.flatnonzero(_floor_plan() == grid.WALL) * 3
        self._static = np.zeros((self.lanes, len(self._border)), np.uint8)

    def _restart(self, lanes: np.ndarray) -> None:
        super()._restart(lanes)
        self._static[lanes] = self._flicker(len(lanes))

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._static = self._flicker(self.lanes)
        return super()._advance(actions)

    def _flicker(self, count: int) -> np.ndarray:
        return self.rng.integers(14, size=(count, len(self._border))).astype(np.uint8)

    def _draw(self, marked: np.ndarray | int, lanes: np.ndarray | slice) -> np.ndarray:
        frames = super()._draw(marked, lanes)
        frames.reshape(len(frames), -1)[:, self._border] = self._static[lanes]
        return frames
