"""`train`: from what the user asked for to a finished run folder."""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from believer.envs import open_simulator
from believer.envs.adapters.selection import LaneRule
from believer.envs.discovery.layout import TO_GIVE_A_STATE
from believer.envs.simulator import Simulator
from believer.errors import BelieverError
from believer.spec import Field
from believer.train.agent.actions import make_actions
from believer.train.agent.features import has_images
from believer.train.agent.readings import check_asked
from believer.train.choosing.pace import choose_algorithm, choose_pace, expected_frames, lanes_for
from believer.train.config import settings
from believer.train.config.schema import Config
from believer.train.data.experience import Experience
from believer.train.data.logged import read_logged
from believer.train.exporting.graphs import Wiring
from believer.train.exporting.writing import compile_agent
from believer.train.loop import HeadStart, Trainer
from believer.train.methods import METHODS
from believer.train.networks.bundle import Networks
from believer.train.objectives import OBJECTIVES
from believer.train.play.arena import Arena, LocalArena
from believer.train.play.lanes import Lanes
from believer.train.run.folder import Run
from believer.train.run.hooks import Callback
from believer.train.run.monitor import Monitor
from believer.train.run.process import choose_device, torch_settings
from believer.train.run.scores import Scores
from believer.train.run.stopping import stop_on_signals

PathLike = str | os.PathLike[str]
EXAMINED_LANES = 2  # Here, of a task that is played on a cluster.


def train(
    task: str | Callable[..., Any],
    out: PathLike,
    *,
    config: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    quiet: bool = False,
    callback: Callback | None = None,
    started: float | None = None,
    **options: Any,
) -> Run:
    """Train an agent on `task`, a name or a function that returns a gymnasium.Env.

    `options` are settings by name, such as `seed`, `frames`, `minutes`, `env_args`, `state` or
    `policy={"rate": 0.002}`. They win over `overrides`, whose keys may be dotted, and those over
    the TOML file `config`. A budget in minutes counts from `started`, by time.monotonic.
    `callback` is given a `Progress` after each rollout of the policy phase.
    """
    started = time.monotonic() if started is None else started
    out = Path(out)
    name = task if isinstance(task, str) else f"<{getattr(task, '__name__', 'callable')}>"
    given = {key: value for key, value in options.items() if value is not None}
    chosen = settings.gather(Path(config) if config else None, overrides or {}, given)
    if resume:
        run = Run.open(out)
        resolved, stored = settings.continued(run.config, name, chosen), run.config
        aims = set(settings.AIMS)
        if run.finished and resolved.model_dump(include=aims) == stored.model_dump(include=aims):
            return run
    else:
        Run.refuse_taken(out)
        earlier = Run.open(Path(chosen["init"])) if chosen.get("init") else None
        resolved = settings.resolve(name, chosen, earlier.config if earlier else None)
        run = Run(
            out, resolved, settings.left_open(resolved, chosen, earlier.chosen if earlier else ())
        )
    run.config = resolved
    device = choose_device(resolved.device)

    with stop_on_signals() as stop, ExitStack() as stack:
        stop.deadline = started + 60 * (resolved.minutes or math.inf)
        with stop.saving():
            with stop.waiting():
                simulator = _open(task, run, may_fall_back=not resume and _no_method(chosen))
            stack.callback(stop.waiting()(simulator.close))
            stack.enter_context(torch_settings(resolved, simulator.interface))
            monitor = stack.enter_context(Monitor(quiet))
            monitor.introduce(simulator)
            monitor.say(_fall_back(run, simulator))
            arena: Arena = LocalArena(simulator, resolved.clock, stop)
            if resolved.ray:
                from believer.train.play.cluster.arena import ClusterArena

                arena = ClusterArena(run, task, simulator, _lanes(run), stack, stop, monitor.say)
            monitor.say(run.adopt(choose_algorithm(run.config, arena.paced)))
            monitor.say(run.adopt(choose_pace(run.config, arena.paced, run.automatic)))
            # Whatever can be refused is refused before there is a folder to clean up.
            head_start = _head_start(run.config, arena, monitor, resume and run.has("last"))
            stop.check()
            stack.enter_context(run.claimed(new=not resume))
            trainer = Trainer(run, arena, head_start, device, monitor, stop, started, callback)
            run.save_config()
            stop.rescue = trainer.rescue
            trainer.train()
    return run


def _lanes(run: Run) -> int | LaneRule:
    def rule(seconds_per_frame: float, action: Field | None) -> int:
        return lanes_for(expected_frames(run.config, seconds_per_frame), action)

    return rule if "lanes" in run.automatic else run.config.lanes


def _open(task: str | Callable[..., Any], run: Run, may_fall_back: bool) -> Simulator:
    config = run.config
    return open_simulator(
        task,
        EXAMINED_LANES if config.ray else _lanes(run),
        env_args=config.env_args,
        state=config.state,
        privileged=None if may_fall_back else METHODS[config.method].needs_state,
        workers=0 if config.ray else config.workers,
    )


def _no_method(chosen: Mapping[str, Any]) -> bool:
    return not (chosen.get("method") or chosen.get("init"))


def _fall_back(run: Run, simulator: Simulator) -> str:
    """With no state, take the best method that needs none, and give the line that says so."""
    if simulator.state or not METHODS[run.config.method].needs_state:
        return ""
    run.config = settings.changed(run.config, {"method": "recurrent"})
    run.chosen["method"] = "There is no privileged state"
    return (
        "There is no privileged state, so the method is `recurrent`, which needs none. "
        f"A state trains `believer`. {TO_GIVE_A_STATE}."
    )


def _head_start(config: Config, arena: Arena, monitor: Monitor, resumed: bool) -> HeadStart:
    simulator, lanes = arena.simulator, arena.paced.lanes
    if config.clock and not simulator.time_limit:
        raise BelieverError("a clock needs a time limit; wrap the environment in TimeLimit")
    if config.frames and config.frames < (least := 4 * lanes):
        raise BelieverError(f"{lanes} lanes need a budget of at least {least} frames")
    check_asked(config.read, observation=simulator.interface.observation, state=simulator.state)
    _refuse_images(config, simulator)
    head_start = HeadStart()
    if config.init and not resumed:
        earlier = Run.open(Path(config.init))
        best, new_critic = earlier.load("best"), earlier.config.algorithm != config.algorithm
        head_start = HeadStart(best.build(config, simulator, new_critic), best.header.repairs)
    if config.data:
        if not any(OBJECTIVES[name].reads_replay for name in config.objectives):
            raise BelieverError(
                f"--data is for pretraining, and {config.method} has none; use --algorithm replay"
            )
        head_start.logged, whole = read_logged(config.data, simulator, config.state)
        part = "" if whole else ", the first gigabyte of it"
        monitor.say(f"Read {len(head_start.logged.first):,} frames from the dataset{part}.")
    if config.encoder and not resumed:
        _check_export(config, simulator)
    return head_start


def _refuse_images(config: Config, simulator: Simulator) -> None:
    """Two baselines rebuild their inputs, and have no decoder for an image."""
    if "prediction" in config.objectives and has_images(
        simulator.interface.observation, config.read
    ):
        raise BelieverError(f"{config.method} cannot rebuild images; choose another method")
    pictured = has_images(simulator.state, config.read, "state")
    if "code" in config.objectives and not config.representation.learn and pictured:
        raise BelieverError("a state with an image needs representation.learn = true")


def _check_export(config: Config, simulator: Simulator) -> None:
    lanes = Lanes(simulator, config.seed, config.clock, torch.device("cpu"))
    actions, generator = make_actions(simulator.interface.action), torch.Generator()
    played = Experience.stack([lanes.step_at_random(actions, generator) for _ in range(3)])
    agent = Networks.fitted_to(simulator, config, played.flatten()).agent
    compile_agent(Wiring(agent), played, Scores())
