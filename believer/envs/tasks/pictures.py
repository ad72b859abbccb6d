"""Pictures of the built-in tasks: the true state on the left, and the observation on the right."""

import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Box, Floor, Wall, WorldObj
from PIL import Image, ImageDraw

from believer.envs.tasks import TASKS, Task, escape_room, grid, t_maze, tiger
from believer.envs.tasks.cookie import Cookie
from believer.envs.tasks.sphinx import BOXES, Sphinx
from believer.envs.tasks.tracking import Tracking

_TILE = 32
_PANEL = (288, 160)
_GAP = 8
_BOX_COLOURS = ("blue", "green", "purple")  # The sphinx takes the colour of the box that it names.
_STATIC = ("grey", "red", "green", "blue", "purple", "yellow")
_AGENT, _GOAL, _CLUE, _SCENERY = "#ff4040", "#ffe040", "#60a0ff", "#646464"


def picture(task: Task, lane: int) -> np.ndarray:
    """An RGB image of one lane, [height, width, 3]."""
    state, observation = task.state()[lane], task.observe()[lane]
    match task:
        case Sphinx() | Cookie():
            left, right = (_grid(cells, isinstance(task, Sphinx)) for cells in (state, observation))
        case escape_room.EscapeRoom():
            left = _room(task, lane)
            view = Image.fromarray(observation[0]).convert("RGB")
            right = view.resize(left.size, Image.Resampling.NEAREST)
        case tiger.Tiger():
            left = _doors(state, "tiger", _AGENT)
            right = _doors(observation - tiger.HEARD_LEFT, "growl", _CLUE)
        case t_maze.TMaze():
            words = ("corridor", "junction", "cue: left", "cue: right")
            left, right = _maze(state), _caption(words[observation])
        case Tracking():
            left, right = _track(_AGENT, *state), _track(_CLUE, observation[0])
        case _:
            raise NotImplementedError(f"no picture for {type(task).__name__}")
    both = Image.new("RGB", (left.width + _GAP + right.width, left.height), "white")
    both.paste(left)
    both.paste(right, (left.width + _GAP, 0))
    return np.array(both)


def draw_grid(task: str, cells: np.ndarray) -> Image.Image:
    """An observation or state of the grid task with this short name."""
    return _grid(cells, issubclass(TASKS[task], Sphinx))


def _grid(cells: np.ndarray, has_border: bool) -> Image.Image:
    size = len(cells)
    world = Grid(size, size)
    for x, y in np.ndindex(size, size):
        code, hint, _ = cells[x, y]
        if has_border and {x, y} & {0, size - 1}:
            world.set(x, y, Wall(_STATIC[(int(code) - grid.WALL) % len(_STATIC)]))
        else:
            world.set(x, y, _thing(code, hint, (x, y)))
    ((x, y),) = np.argwhere(cells[..., 2]).tolist()
    unseen = (cells[..., 0] == grid.UNSEEN) & (not has_border)
    seen = ~unseen & unseen.any()  # A partial view is highlighted.
    return Image.fromarray(world.render(_TILE, (x, y), int(cells[x, y, 2]) - 1, seen))


def _thing(code: int, hint: int, place: tuple[int, int]) -> WorldObj | None:
    match code:
        case grid.WALL:
            return Wall()
        case grid.BOX:
            return Box(_BOX_COLOURS[BOXES.index(place)])
        case grid.PRIZE:
            return Box("yellow")
        case grid.SPHINX:
            return Ball((*_BOX_COLOURS, "grey")[hint])
        case grid.BUTTON:
            return Floor("blue")
        case grid.COOKIE:
            return Ball("yellow")
    return None


def _canvas(size: tuple[int, int] = _PANEL) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", size)
    return image, ImageDraw.Draw(image)


def _room(task: escape_room.EscapeRoom, lane: int) -> Image.Image:
    image, draw = _canvas((int(escape_room.ROOM),) * 2)

    def outline(centre: complex, angle: float, corners: list[complex]) -> list[tuple[float, float]]:
        return [(p.real, p.imag) for p in centre + np.exp(1j * angle) * np.array(corners)]

    square, dart = [1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j], [10, -6 + 5j, -6 - 5j]
    position, heading, portal = task.position[lane], task.heading[lane], task.portal[lane]
    draw.polygon(outline(position, heading, [c * escape_room.VIEW / 2 for c in square]), "#282828")
    draw.circle((portal.real, portal.imag), escape_room.REACH, outline=_SCENERY)
    draw.polygon(outline(portal, 0, [4 * corner for corner in square]), _GOAL)
    for statue, angle in zip(task.statues[lane], task.pointing[lane], strict=True):
        draw.polygon(outline(statue, angle, dart), _CLUE)
    draw.polygon(outline(position, heading, dart), _AGENT)
    return image


def _doors(marked: int, word: str, colour: str) -> Image.Image:
    image, draw = _canvas()
    for side, x in enumerate((40, 168)):
        draw.rectangle((x, 20, x + 80, 140), colour if side == marked else _SCENERY)
        if side == marked:
            draw.text((x + 40, 80), word, "black", anchor="mm", font_size=20)
    return image


def _maze(state: np.ndarray) -> Image.Image:
    cue, walked, _ = state.tolist()
    image, draw = _canvas()
    draw.rectangle((14, 66, 274, 94), _SCENERY)
    draw.rectangle((246, 14, 274, 146), _SCENERY)
    draw.circle((260, 132 if cue else 28), 10, _GOAL)
    draw.circle((28 + 232 * walked, 80), 10, _AGENT)
    return image


def _caption(text: str) -> Image.Image:
    image, draw = _canvas()
    draw.text((image.width / 2, image.height / 2), text, _CLUE, anchor="mm", font_size=24)
    return image


def _track(colour: str, position: float, velocity: float = 0.0) -> Image.Image:
    image, draw = _canvas()
    middle, level, unit = image.width / 2, image.height / 2, 40
    draw.line((0, level, image.width, level), _SCENERY)
    draw.line((middle, level - 30, middle, level + 30), _GOAL)
    x = float(np.clip(middle + unit * position, 0, image.width))
    draw.line((x, level, x + unit * float(velocity), level), colour, width=3)
    draw.circle((x, level), 8, colour)
    return image
