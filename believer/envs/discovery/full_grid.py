"""MiniGrid's state: the whole grid with the agent in it, kept up to date cheaply."""

import sys
from typing import Any, Self

import numpy as np
from gymnasium import spaces


def is_minigrid(env: Any) -> bool:
    # If nothing has imported minigrid then this is not one, and the import can be spared.
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def is_mission(space: spaces.Space) -> bool:
    module = sys.modules.get("minigrid.core.mission")
    return module is not None and isinstance(space, module.MissionSpace)


class FullGrid:
    """Gives what `FullyObsWrapper` shows, but encodes walls and floor only when something moves."""

    def __init__(self, env: Any) -> None:
        from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX
        from minigrid.core.world_object import Wall

        self._env = env.unwrapped
        self._wall = Wall
        self._empty = (OBJECT_TO_IDX["empty"], 0, 0)
        self._agent = (OBJECT_TO_IDX["agent"], COLOR_TO_IDX["red"])
        self._high = (max(OBJECT_TO_IDX.values()), max(COLOR_TO_IDX.values()), 3)
        self._cells: list[Any] = []
        self._codes = b""
        self._changeable: list[tuple[int, Any]] = []

    @classmethod
    def of(cls, env: Any) -> Self | None:
        return cls(env) if is_minigrid(env) else None

    def space(self) -> spaces.Box:
        grid = self._env.grid
        high = np.tile(np.array(self._high, np.uint8), (grid.width, grid.height, 1))
        return spaces.Box(np.zeros_like(high), high, dtype=np.uint8)

    def __call__(self) -> np.ndarray:
        env, grid = self._env, self._env.grid
        if grid.grid != self._cells:  # Objects compare by identity, so this is quick.
            self._encode(grid)
        codes = bytearray(self._codes)
        for offset, cell in self._changeable:  # A door opens without moving.
            codes[offset : offset + 3] = cell.encode()
        x, y = env.agent_pos
        offset = (int(x) * grid.height + int(y)) * 3
        codes[offset : offset + 3] = (*self._agent, env.agent_dir)
        return np.ndarray((grid.width, grid.height, 3), np.uint8, codes)

    def _encode(self, grid: Any) -> None:
        self._cells = list(grid.grid)
        by_column = [cell for x in range(grid.width) for cell in self._cells[x :: grid.width]]
        self._codes = bytes(
            [code for cell in by_column for code in (cell.encode() if cell else self._empty)]
        )
        self._changeable = [
            (3 * index, cell)
            for index, cell in enumerate(by_column)
            if cell is not None and type(cell) is not self._wall
        ]
