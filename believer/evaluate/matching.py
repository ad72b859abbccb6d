"""Which task a model plays, and whether the two fit."""

import sys
from typing import Any

import gymnasium

from believer.envs import Simulator, open_simulator, short_name
from believer.envs.discovery.naming import TaskName
from believer.envs.discovery.sources import Source
from believer.envs.discovery.spaces import describe, interchangeable
from believer.errors import BelieverError
from believer.spec import Field, Interface, ModelSpec, without_folders


def choose_task(
    spec: ModelSpec, task: TaskName | None, env_args: dict[str, Any]
) -> tuple[TaskName, dict[str, Any]]:
    """A model comes from anyone, so what it records must not be able to name code or files."""
    if task is None:
        module, _, name = spec.task.rpartition(":")
        task = short_name(spec.task) or spec.task
        if module in sys.modules and name in gymnasium.registry:
            task = name  # The import has already happened, and not at the model's wish.
        if not short_name(task) and task not in gymnasium.registry:
            raise BelieverError(
                f"the model was trained on {spec.task!r}, and a model is never allowed to import "
                "code; if you trust that task, name it with --task"
            )
    elif (short_name(task) or without_folders(task)) != (short_name(spec.task) or spec.task):
        return task, env_args
    for key, value in spec.env_args.items():
        if key not in env_args and not _only_numbers(value):
            raise BelieverError(
                f"the model records the argument {key!r} as {value!r}, and only numbers are taken "
                "from a model; if you trust it, give it with --env-arg KEY=VALUE"
            )
    return task, spec.env_args | env_args


def _only_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_only_numbers, value))
    return value is None or isinstance(value, int | float)


def simulator_for(task: TaskName, lanes: int, env_args: dict[str, Any]) -> Simulator:
    # No workers, since forking is unsafe once gRPC has started its threads.
    return open_simulator(task, lanes, env_args=env_args, state="none", privileged=False, workers=0)


def match(spec: ModelSpec, task: Interface) -> list[int]:
    """Where each of the model's inputs is in the task's observation, if the two fit."""
    offered = {field.path: index for index, field in enumerate(task.observation)}
    pairs = [("action", spec.action, task.action)]
    problems = []
    for field in spec.observation:
        if field.path in offered:
            pairs.append((field.name, field, task.observation[offered[field.path]]))
        else:
            problems.append(f"the task has no {field.name}")
    problems += [
        f"the model's {name} is {describe(ours)}, but the task's is {describe(theirs)}"
        for name, ours, theirs in pairs
        if not interchangeable(ours, theirs, strict=name == "action")
    ]
    taken = {field.path for field in spec.observation}
    problems += [
        f"the model has no input for {field.name}"
        for field in task.observation
        if field.path not in taken and not _was_privileged(spec, field)
    ]
    if spec.masked != task.masked and not task.mask_path:
        problems.append(f"only the {'model' if spec.masked else 'task'} has action masks")
    if problems:
        raise BelieverError(f"the task does not fit the model: {problems[0]}")
    return [offered[field.path] for field in spec.observation]


def _was_privileged(spec: ModelSpec, field: Field) -> bool:
    source = Source.parse(str(spec.config.get("state") or "none"))
    names = [f"observation.{key}." for key in source.key.split(",")]
    return source.kind == "obs" and f"{field.name}.".startswith(tuple(names))
