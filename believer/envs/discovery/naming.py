"""What each form of TASK means: how to make one environment from it."""

import contextlib
import difflib
import importlib
import inspect
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from believer.envs.discovery.scripts import Script, arguments, search_also
from believer.envs.simulator import blaming_environment
from believer.envs.tasks import TASKS, gymnasium_id, short_name
from believer.errors import BelieverError

AnyEnv = gymnasium.Env | VectorEnv
TaskName = str | Callable[..., Any]


def make_environment(
    task: TaskName, env_args: dict[str, Any], *, lanes: int | None = None, render: bool = False
) -> AnyEnv:
    """Make the task's environment. Given `lanes`, a vector environment is preferred."""
    if not (isinstance(task, str) or callable(task)):
        kind = type(task).__name__
        raise BelieverError(
            f"the task is a {kind} object, but each lane needs an environment of its own: "
            f"pass a function that makes one, as in `lambda: {kind}()`, or a task's name"
        )
    source = _resolve(task) if isinstance(task, str) else task
    offered: dict[str, Any] = {"num_envs": lanes or 1}
    if render:
        offered["render_mode"] = "rgb_array"
    with blaming_environment("being made"), _surroundings(task):
        if callable(source):
            accepted = inspect.signature(source).parameters
            env = source(**{k: v for k, v in offered.items() if k in accepted} | env_args)
        elif _prefers_vector(source, lanes):
            env = gymnasium.make_vec(source, **offered | env_args)
        else:
            del offered["num_envs"]
            offered["disable_env_checker"] = True
            env = gymnasium.make(source, **offered | env_args)
    if not (isinstance(env, AnyEnv) or has_agents(env) or hasattr(env, "num_envs")):
        raise BelieverError(
            f"the task returned a {type(env).__module__}.{type(env).__name__}; "
            "it must return a gymnasium.Env, a batch with `num_envs`, or a PettingZoo parallel_env"
        )
    return env


def has_agents(env: Any) -> bool:
    """Whether it is PettingZoo's. That library is not imported for the sake of asking."""
    return callable(getattr(type(env), "action_space", None))


def _prefers_vector(env_id: str, lanes: int | None) -> bool:
    spec = gymnasium.spec(env_id)
    if spec.entry_point is None or spec.vector_entry_point is None:
        return spec.entry_point is None
    # Gymnasium's own vector CartPole keeps its state transposed, where it cannot be read by lane.
    stock = str(spec.vector_entry_point).startswith("gymnasium.")
    return lanes is not None and not stock and not spec.additional_wrappers


def _resolve(task: str) -> TaskName:
    """A registered id or a callable, after importing whatever the name asks for."""
    if name := short_name(task):
        return gymnasium_id(name)
    if task in gymnasium.registry:
        return task
    if task.endswith(".py"):
        raise BelieverError(f"name the function that makes the environment, as in {task}:make")
    place, _, name = task.rpartition(":")
    if not place:
        raise _unknown(task, [*TASKS, *gymnasium.registry], _forms(task))

    module = _import(place)
    member = getattr(module, name, None)
    if callable(member):
        return member
    if name in gymnasium.registry:
        return name
    members = [key for key, value in vars(module).items() if callable(value)]
    raise _unknown(
        name, [*members, *gymnasium.registry], f"{place} neither defines nor registers it"
    )


def find_callable(name: str) -> Callable[..., Any]:
    """What `file.py:callable` or `module:callable` names."""
    place, _, member = name.rpartition(":")
    if not place:
        raise BelieverError(f"expected file.py:callable, got {name!r}")
    found = getattr(_import(place), member, None)
    if not callable(found):
        raise BelieverError(f"{place} defines no function or class called {member!r}")
    return found


def _import(place: str) -> ModuleType:
    return _import_file(Path(place)) if place.endswith(".py") else _import_module(place)


def _forms(task: str) -> str:
    for prefix, module in (("MiniGrid", "minigrid"), ("BabyAI", "minigrid"), ("popgym", "popgym")):
        if task.startswith(prefix):
            return f"name the module that registers it, as in {module}:{task}"
    return f"give one of {', '.join(TASKS)}, a Gymnasium id, module:Id or file.py:callable"


def _unknown(name: str, known: list[str], advice: str) -> BelieverError:
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    return BelieverError(f"unknown task {name!r}{hint}; {advice}")


def _import_module(name: str) -> ModuleType:
    search_also(Path.cwd())  # As `python -m` does, and an installed command does not.
    with blaming_environment(f"importing {name}"), arguments(name):
        return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise BelieverError(f"no such file: {path}")
    with blaming_environment(f"importing {path}"):
        return Script.at(path).module


def _surroundings(task: TaskName) -> contextlib.AbstractContextManager:
    place = task.rpartition(":")[0] if isinstance(task, str) else ""
    return Script.at(Path(place)).running() if place.endswith(".py") else contextlib.nullcontext()
