"""The built-in tasks, and one view of any environment. Importing this registers the tasks."""

from believer.envs.adapters.selection import open_simulator
from believer.envs.beliefs import DiscreteBelief, GaussianBelief
from believer.envs.simulator import Frame, Simulator, SimulatorError, StepResult
from believer.envs.tasks import TASKS, short_name
from believer.envs.tasks.gymnasium_envs import register_tasks

__all__ = [
    "TASKS",
    "DiscreteBelief",
    "Frame",
    "GaussianBelief",
    "Simulator",
    "SimulatorError",
    "StepResult",
    "open_simulator",
    "short_name",
]

register_tasks()
