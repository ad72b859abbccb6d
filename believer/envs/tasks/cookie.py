"""Cookie: press the button, then search three unseen corridors for the cookie that it makes."""

import itertools

import numpy as np
from gymnasium import spaces

from believer.envs.tasks import grid
from believer.envs.tasks.base import Task

SIZE = 9
# A region is one of the four corridors, or the room. The one item lies at a corridor's far end:
# in the north it is the button, and elsewhere a cookie.
NORTH, SOUTH, WEST, EAST, ROOM = range(5)
_WALL = -1
_START = (4 * SIZE + 4) * 4


def _layout(north: int, south: int, west: int, east: int) -> tuple[np.ndarray, list[int]]:
    """The region of each cell, and the far end of each corridor as a cell number."""
    region = np.full((SIZE, SIZE), _WALL)
    region[3:6, 3:6] = ROOM
    region[north, 1:3] = NORTH
    region[south, 6:8] = SOUTH
    region[1:3, west] = WEST
    region[6:8, east] = EAST
    return region, [x * SIZE + y for x, y in ((north, 1), (south, 7), (1, west), (7, east))]


class Cookie(Task):
    """Every map and every view of it is drawn once; a step looks one up and adds the agent."""

    def _build(self) -> None:
        self.observation_space = grid.grid_space(SIZE)
        self.state_space = grid.grid_space(SIZE)
        self.action_space = spaces.Discrete(3)
        self.time_limit = 200

        layouts = [_layout(*offsets) for offsets in itertools.product(range(3, 6), repeat=4)]
        regions = np.array([region for region, _ in layouts])
        self._ends = np.array([ends for _, ends in layouts])  # [layout, corridor]
        self._moves = np.array([grid.move_table(region != _WALL) for region in regions])
        self._regions = regions.reshape(len(layouts), -1)  # [layout, cell]

        maps = np.zeros((len(layouts), 4, SIZE * SIZE, 3), np.uint8)  # [layout, item, cell, 3]
        maps[..., 0] = np.where(self._regions == _WALL, grid.WALL, grid.EMPTY)[:, None]
        items = [grid.BUTTON, grid.COOKIE, grid.COOKIE, grid.COOKIE]
        maps[np.arange(len(layouts))[:, None], np.arange(4), self._ends, 0] = items
        visible = self._regions[:, None] == np.arange(5)[:, None]  # [layout, region, cell]
        views = maps[:, :, None] * visible[:, None, :, :, None]
        self._maps = maps.reshape(-1, SIZE, SIZE, 3)
        self._views = views.reshape(-1, SIZE, SIZE, 3)

        cell, heading = np.divmod(np.arange(SIZE * SIZE * 4), 4)
        self._agent_offset, self._agent_code = cell * 3 + 2, (heading + 1).astype(np.uint8)
        self._lane_offset = np.arange(self.lanes) * SIZE * SIZE * 3

        self.layout = np.zeros(self.lanes, np.int64)
        self.item = np.zeros(self.lanes, np.int64)
        self.pose = np.full(self.lanes, _START)

    def _restart(self, lanes: np.ndarray) -> None:
        self.layout[lanes] = self._choose(len(self._ends), len(lanes))
        self.item[lanes] = np.maximum(self._choose(6, len(lanes)) - 2, NORTH)
        self.pose[lanes] = _START

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.pose = self._moves[self.layout, self.pose, actions]
        reward = np.zeros(self.lanes)
        (arrived,) = (self.pose >> 2 == self._ends[self.layout, self.item]).nonzero()
        if len(arrived):
            ate = self.item[arrived] != NORTH
            reward[arrived] = ate
            self.item[arrived] = np.where(ate, NORTH, SOUTH + self._choose(3, len(arrived)))
        return reward, np.zeros(self.lanes, bool)

    def observe(self) -> np.ndarray:
        region = self._regions[self.layout, self.pose >> 2]
        return self._with_agent(self._views.take((self.layout * 4 + self.item) * 5 + region, 0))

    def state(self) -> np.ndarray:
        return self._with_agent(self._maps.take(self.layout * 4 + self.item, 0))

    def _with_agent(self, frames: np.ndarray) -> np.ndarray:
        where = self._lane_offset + self._agent_offset.take(self.pose)
        frames.put(where, self._agent_code.take(self.pose))
        return frames
