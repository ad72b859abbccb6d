"""What the grid tasks share: the cell codes, and movement as a table."""

import numpy as np
from gymnasium import spaces

UNSEEN, EMPTY, WALL, PRIZE, BOX, SPHINX, BUTTON, COOKIE = 0, 1, 2, 8, 11, 12, 13, 14
SILENCE = 3
LEFT, RIGHT, FORWARD = 0, 1, 2
HEADINGS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])  # East, south, west, north.


def grid_space(size: int) -> spaces.Box:
    high = np.tile(np.array([COOKIE, SILENCE, len(HEADINGS)], np.uint8), (size, size, 1))
    return spaces.Box(np.zeros_like(high), high, dtype=np.uint8)


def pose_table(size: int) -> np.ndarray:
    """The x, y and heading of each pose, [3, poses]. A pose is (x * size + y) * 4 + heading."""
    return np.indices((size, size, len(HEADINGS))).reshape(3, -1)


def move_table(walkable: np.ndarray) -> np.ndarray:
    """The pose that follows each pose and action on a map, [poses, 3]."""
    size = len(walkable)
    x, y, heading = pose_table(size)
    ahead_x, ahead_y = np.clip(np.stack([x, y]) + HEADINGS[heading].T, 0, size - 1)
    cell = x * size + y
    ahead = np.where(walkable[ahead_x, ahead_y], ahead_x * size + ahead_y, cell)
    return np.stack(
        [cell * 4 + (heading - 1) % 4, cell * 4 + (heading + 1) % 4, ahead * 4 + heading], axis=1
    )
