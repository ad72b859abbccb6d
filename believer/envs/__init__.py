"""The built-in tasks, and one view of any environment. Importing this registers the tasks."""

from believer.envs.beliefs import DiscreteBelief, GaussianBelief
from believer.envs.opening import open_simulator
from believer.envs.simulator import Frame, Simulator, SimulatorError, Step
from believer.envs.tasks import TASKS, short_name
from believer.envs.views import register_tasks

__all__ = [
    "TASKS",
    "DiscreteBelief",
    "Frame",
    "GaussianBelief",
    "Simulator",
    "SimulatorError",
    "Step",
    "open_simulator",
    "short_name",
]

register_tasks()
