"""From the name of a task to a running simulator."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from believer.envs.adapters.agents import AgentLanes
from believer.envs.adapters.builtin import TaskSimulator
from believer.envs.adapters.single import EnvLanes
from believer.envs.adapters.tensors import TensorLanes
from believer.envs.adapters.vector import VectorLanes
from believer.envs.adapters.workers import WorkerLanes
from believer.envs.discovery.batches import TensorBatch, as_vector
from believer.envs.discovery.layout import Layout, find_layout
from believer.envs.discovery.naming import AnyEnv, TaskName, has_agents, make_environment
from believer.envs.discovery.sources import Source
from believer.envs.discovery.teams import FirstSeat, Team
from believer.envs.forks import CAN_FORK, usable_cores
from believer.envs.simulator import Simulator, blaming_environment
from believer.envs.tasks import TASKS, short_name
from believer.errors import BelieverError
from believer.spec import Field

# How many lanes to open, given the seconds that a frame takes and the action, once they are known.
LaneRule = Callable[[float, Field | None], int]

# A worker must take at least this much of a step off the others to repay waking it.
_WORTH_A_WORKER_SECONDS = 750e-6
_MOST_WAITING_WORKERS = 16


def open_simulator(
    task: TaskName,
    lanes: int | LaneRule,
    *,
    env_args: dict[str, Any] | None = None,
    state: str | None = None,
    privileged: bool | None = True,
    workers: int | None = None,
) -> Simulator:
    """Open `lanes` copies of a task. Its kind may call for another number: see `.lanes`.

    `state` is a --state source, or None to look for one. With `privileged` off no state is needed
    or returned, but an observation key that `state` names is still withheld. With None, the
    state is returned if there is one. `workers` is how many processes step ordinary environments:
    0 steps them in this one, and None decides from the cost of a step. The episodes do not depend
    on it.
    """
    rule, lanes = (lanes, lanes(0, None)) if callable(lanes) else (None, lanes)
    if lanes < 1 or (workers or 0) < 0:
        raise BelieverError(f"need lanes ≥ 1 and workers ≥ 0, got {lanes} and {workers}")
    env_args = env_args or {}
    if name := short_name(task):
        _check_builtin_source(name, state, privileged)
        privileged = state != "none" if privileged is None else privileged
        return TaskSimulator(TASKS[name](lanes, **env_args), privileged)

    make = functools.partial(make_environment, task, env_args, lanes=lanes)
    env = make()
    with contextlib.ExitStack() as unless_kept, blaming_environment("being examined"):
        unless_kept.callback(lambda: env.close() if hasattr(env, "close") else None)
        env = env if has_agents(env) else as_vector(env, state)
        if isinstance(env, VectorEnv):
            simulator = _open_vector(env, state, privileged)
            unless_kept.pop_all()
            return simulator
        if has_agents(env):
            layout, in_blocks = _examine_team(Team(env), state, privileged)
            make_lanes = functools.partial(_make_teams, make, layout, in_blocks)
        elif not isinstance(env, gymnasium.Env):
            raise BelieverError(
                f"the task returned a {type(env).__name__} with no tensors; a batch of arrays "
                "must be a Gymnasium vector environment or a Stable-Baselines3 VecEnv"
            )
        else:
            layout = find_layout(env, state, privileged)
            make_lanes = functools.partial(_make_lanes, make, layout)

    most = _worthwhile_workers(layout, lanes) if workers is None else workers
    if rule:
        lanes = rule(layout.step_seconds / max(most, 1), layout.interface.action)
    environments = -(-lanes // layout.team)
    lanes, count = environments * layout.team, min(most, environments)
    if count and not CAN_FORK:
        raise BelieverError("worker processes need fork, which this platform lacks; use 0 workers")
    simulator = WorkerLanes(make_lanes, layout, lanes, count) if count else make_lanes(lanes)
    simulator.seconds_per_frame = layout.step_seconds / max(count, 1)
    simulator.waits = _waits(layout)
    return simulator


def _check_builtin_source(name: str, state: str | None, privileged: bool | None) -> None:
    allowed = [Source("info", "state")] + [Source("none")] * (not privileged)
    if state is not None and Source.parse(state) not in allowed:
        raise BelieverError(f'{name} keeps its state in info["state"]; leave out --state {state}')


def _open_vector(env: VectorEnv, state: str | None, privileged: bool | None) -> Simulator:
    if type(env) is SyncVectorEnv:
        # It is only a loop, and stepping its members ourselves wastes no steps on resets.
        return EnvLanes(env.envs, find_layout(env.envs[0], state, privileged))
    simulator: Simulator
    if isinstance(env, TensorBatch):
        simulator = TensorLanes(env, layout := find_layout(env, env.state_option, privileged))
    else:
        simulator = VectorLanes(env, layout := find_layout(env, state, privileged))
    simulator.seconds_per_frame = layout.step_seconds / simulator.lanes
    return simulator


def _examine_team(team: Team, state: str | None, privileged: bool | None) -> tuple[Layout, bool]:
    team.look_for_blocks()
    layout, size = find_layout(FirstSeat(team), state, privileged), len(team.seats)
    notes = [*layout.notes, f"Up to {size} agents share one policy, each in a lane of its own."]
    if layout.state_source == Source("attr", "state") and size > 1:
        notes.append(
            "The state has a block for each agent, and each agent's own block is put first."
            if team.in_blocks
            else "An agent's state is {'world': state(), 'agent': its place in possible_agents}."
        )
    times = layout.step_seconds / size, layout.step_cpu_seconds / size
    changed = replace(
        layout, notes=notes, team=size, step_seconds=times[0], step_cpu_seconds=times[1]
    )
    return changed, team.in_blocks


def _make_lanes(make: Callable[[], AnyEnv], layout: Layout, count: int) -> EnvLanes:
    again = functools.partial(_make_lanes, make, layout, count)
    return EnvLanes(_make_each(make, count), layout, again)


def _make_teams(make: Callable[[], Any], layout: Layout, in_blocks: bool, count: int) -> EnvLanes:
    teams = [Team(env, in_blocks) for env in _make_each(make, count // layout.team)]
    return AgentLanes(teams, layout, functools.partial(_make_teams, make, layout, in_blocks, count))


def _make_each(make: Callable[[], Any], count: int) -> list[Any]:
    envs: list[Any] = []
    with contextlib.ExitStack() as unless_kept:
        for _ in range(count):
            envs.append(make())
            unless_kept.callback(envs[-1].close)
        if len({id(getattr(env, "unwrapped", env)) for env in envs}) < count:
            raise BelieverError("the task must make a new environment each time that it is called")
        unless_kept.pop_all()
    return envs


def _waits(layout: Layout) -> bool:
    """On a device or another program, for most of a step."""
    return layout.step_cpu_seconds < layout.step_seconds / 2


def _worthwhile_workers(layout: Layout, lanes: int) -> int:
    useful = max(usable_cores(), _MOST_WAITING_WORKERS * _waits(layout))
    count = min(useful, lanes, int(lanes * layout.step_seconds / _WORTH_A_WORKER_SECONDS))
    return count if CAN_FORK and count > 1 else 0
