"""Escape Room: find a portal in a hazy room, guided by statues that point at it.

Places and directions are complex numbers x + iy with y growing downwards, so a positive angle
turns right.
"""

import functools

import numpy as np
from gymnasium import spaces

from believer.envs.tasks.base import Task

ROOM = 400.0
STRIDE = 20.0
TURN = np.pi / 6
REACH = 20.0
VIEW = 100
BAND = 18.0
LIT = 255

_QUADRANTS = np.array([0, 1, 1j, 1 + 1j]) * ROOM / 2
_MIDDLE = (VIEW - 1) / 2 * (1 + 1j)  # The agent's place in the image, as column + i row.
_PATCH = np.arange(-6, 7)  # Pixels around a shape's centre: enough for a 9×9 shape at any angle.


class EscapeRoom(Task):
    wins_by_ending = True

    def _build(self) -> None:
        self.observation_space = spaces.Box(0, LIT, (1, VIEW, VIEW), np.uint8)
        self.state_space = spaces.Box(0.0, 1.0, (17,), np.float32)
        self.action_space = spaces.Box(-1.0, 1.0, (2,), np.float32)
        self.time_limit = 200

        self.position = np.zeros(self.lanes, complex)
        self.heading = np.zeros(self.lanes)
        self.portal = np.zeros(self.lanes, complex)
        self.statues = np.zeros((self.lanes, 4), complex)
        self.pointing = np.zeros((self.lanes, 4))
        # Kept, since mapping fresh memory at each step would cost more than drawing in it.
        self._scratch = np.zeros((2, self.lanes, VIEW, VIEW), np.uint8)

    def _restart(self, lanes: np.ndarray) -> None:
        places = self.rng.random((len(lanes), 12)).view(complex) * ROOM
        self.position[lanes], self.portal[lanes] = places[:, 0], places[:, 1]
        self.heading[lanes] = self.rng.random(len(lanes)) * 2 * np.pi
        self.statues[lanes] = _QUADRANTS + places[:, 2:] / 2
        self.pointing[lanes] = np.angle(places[:, 1:2] - self.statues[lanes]) % (2 * np.pi)

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        move, turn = np.clip(actions, -1, 1).astype(np.float64).T
        before = np.abs(self.portal - self.position)
        self.heading = (self.heading + TURN * turn) % (2 * np.pi)
        target = self.position + STRIDE * move * np.exp(1j * self.heading)
        self.position = target.view(np.float64).clip(0, ROOM).view(complex)
        after = np.abs(self.portal - self.position)
        escaped = after <= REACH
        return (before - after) / ROOM + escaped, escaped

    def state(self) -> np.ndarray:
        state = np.empty((self.lanes, 17), np.float32)
        state[:, 0], state[:, 1] = self.position.real / ROOM, self.position.imag / ROOM
        state[:, 2] = self.heading / (2 * np.pi)
        state[:, 3], state[:, 4] = self.portal.real / ROOM, self.portal.imag / ROOM
        state[:, 5::3], state[:, 6::3] = self.statues.real / ROOM, self.statues.imag / ROOM
        state[:, 7::3] = self.pointing / (2 * np.pi)
        return state

    def observe(self) -> np.ndarray:
        """Each pixel is lit if its centre lies in a shape."""
        images = np.zeros((self.lanes, VIEW, VIEW), np.uint8)
        # Multiplying by this turns an offset in the image into one in the room.
        to_room = 1j * np.exp(1j * self.heading)
        self._place_band(images, to_room)
        self._place_shapes(images, to_room)
        return images[:, None]

    def _place_band(self, images: np.ndarray, to_room: np.ndarray) -> None:
        # The room and the band's outer edge are squares, and each covers one span of an image row.
        centred = self.position - (ROOM + ROOM * 1j) / 2
        furthest = np.maximum(np.abs(centred.real), np.abs(centred.imag))
        view_reach = VIEW / 2 * (np.abs(to_room.real) + np.abs(to_room.imag))
        (lanes,) = (furthest + view_reach > ROOM / 2).nonzero()
        along = to_room[lanes, None]
        row_starts = centred[lanes, None] + along * (1j * np.arange(VIEW) - _MIDDLE)
        room, outer = self._scratch[:, : len(lanes)]
        for rows, half in ((room, ROOM / 2), (outer, ROOM / 2 + BAND)):
            _spans().take(_span_in_square(row_starts, along, half), axis=0, out=rows, mode="clip")
        images[lanes] = np.bitwise_xor(outer, room, out=outer)

    def _place_shapes(self, images: np.ndarray, to_room: np.ndarray) -> None:
        places = np.column_stack([self.portal, self.statues])
        angles = np.column_stack([np.zeros(self.lanes), self.pointing])
        offsets = (places - self.position[:, None]) / to_room[:, None]
        in_view = np.maximum(np.abs(offsets.real), np.abs(offsets.imag)) < VIEW / 2 + _PATCH[-1]
        lane, shape = in_view.nonzero()

        centre = offsets[lane, shape] + _MIDDLE
        nearest = centre.round()
        patch = (_PATCH + 1j * _PATCH[:, None]).ravel()
        to_shape = to_room[lane] * np.exp(-1j * angles[lane, shape])
        local = ((nearest - centre)[:, None] + patch) * to_shape[:, None]
        ahead, aside = local.real, np.abs(local.imag)
        portal = (np.abs(ahead) < 3) & (aside < 3)
        statue = (np.abs(ahead) < 4.5) & ((aside < 1.5) | ((ahead < -1.5) & (aside < 4.5)))

        which, pixel = np.where(shape[:, None] == 0, portal, statue).nonzero()
        lit = nearest[which] + patch[pixel]
        row, column = lit.imag.astype(np.int64), lit.real.astype(np.int64)
        shown = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < VIEW)
        images[lane[which[shown]], row[shown], column[shown]] = LIT


@functools.cache
def _spans() -> np.ndarray:
    """Every image row that is lit from one column up to another, by start * (VIEW + 1) + stop."""
    start, stop, column = np.ogrid[: VIEW + 1, : VIEW + 1, :VIEW]
    return (((start <= column) & (column < stop)) * np.uint8(LIT)).reshape(-1, VIEW)


def _span_in_square(starts: np.ndarray, along: np.ndarray, half: float) -> np.ndarray:
    """Which of `_spans` holds the columns c with starts + c * along in a square about zero."""
    first, last = [], []
    for start, slope in ((starts.real, along.real), (starts.imag, along.imag)):
        per_unit = 1 / np.where(np.abs(slope) < 1e-9, 1e-9, slope)
        middle, radius = start * -per_unit, half * np.abs(per_unit)
        first.append(middle - radius)
        last.append(middle + radius)
    begin = np.ceil(np.maximum(first[0], first[1]).clip(0, VIEW))
    end = np.ceil(np.minimum(last[0], last[1]).clip(0, VIEW))
    return (begin * (VIEW + 1) + end).astype(np.int64)
