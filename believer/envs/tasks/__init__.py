"""The built-in tasks, by short name."""

from believer.envs.tasks.base import Task
from believer.envs.tasks.cookie import Cookie
from believer.envs.tasks.escape_room import EscapeRoom
from believer.envs.tasks.sphinx import LyingSphinx, NoisyTVSphinx, Sphinx
from believer.envs.tasks.t_maze import TMaze
from believer.envs.tasks.tiger import Tiger
from believer.envs.tasks.tracking import Tracking

TASKS: dict[str, type[Task]] = {
    "sphinx": Sphinx,
    "lying-sphinx": LyingSphinx,
    "noisy-tv-sphinx": NoisyTVSphinx,
    "cookie": Cookie,
    "escape-room": EscapeRoom,
    "tiger": Tiger,
    "t-maze": TMaze,
    "tracking": Tracking,
}


def gymnasium_id(name: str) -> str:
    return f"believer/{TASKS[name].__name__}-v0"


def short_name(task: object) -> str | None:
    """The short name of a built-in task, given that or its Gymnasium id. None for anything else."""
    for name in TASKS:
        if task in (name, gymnasium_id(name), f"believer.envs:{gymnasium_id(name)}"):
            return name
    return None
