"""A collector on a node: a few lanes, which play whatever the learner asks for.

It works for half a second at a time, so that a hook or a stop never waits for a whole piece.
"""

import json
import os
import tempfile
import time
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from believer.command import collect_garbage_rarely
from believer.envs import open_simulator
from believer.envs.discovery.naming import TaskName
from believer.envs.discovery.scripts import search_also
from believer.envs.forks import seed_global_generators
from believer.envs.hooks import Call
from believer.envs.simulator import Simulator
from believer.errors import BelieverError
from believer.train.agent.actions import make_actions
from believer.train.agent.network import Blueprint
from believer.train.config.schema import Config
from believer.train.data.experience import Experience
from believer.train.data.records import from_bytes, to_bytes
from believer.train.networks.bundle import Networks
from believer.train.play.cluster.joining import VISIBLE_GPUS
from believer.train.play.collectors import training_player
from believer.train.play.held_out import Recorder, pack_beliefs
from believer.train.play.lanes import Lanes
from believer.train.play.player import Player
from believer.train.play.shipping import unzip
from believer.train.run.process import torch_settings

SLICE_SECONDS = 0.5
GOLDEN = 0.618034
_CPU = torch.device("cpu")

Answer = tuple[Any, bytes | None]  # JSON, and named arrays.
Playing = Generator[None, None, Answer]  # It pauses before each step.


class Job(NamedTuple):
    """One piece to play."""

    kind: Literal["random", "policy", "held_out"]
    steps: int
    details: dict[str, Any]
    stream: int  # Pieces of one stream continue one another.
    seconds: float  # Left for it.
    seed: int | None  # For a stream's first piece, with the next.
    networks: tuple[str, str] | None  # Their blueprint and config.


def fingerprint(simulator: Simulator) -> list[str]:
    """What a node's environment must share with the learner's."""
    return [part.model_dump_json() for part in (simulator.interface, *simulator.state)]


class Node:
    """The Ray actor."""

    def __init__(self, sources: bytes) -> None:
        os.environ[VISIBLE_GPUS] = ""
        collect_garbage_rarely()
        self._stack, self._generator = ExitStack(), torch.Generator()
        unzip(sources, folder := Path(self._stack.enter_context(tempfile.TemporaryDirectory())))
        os.chdir(folder)
        search_also(folder)
        self._was_reset = False

    def ask(self, message: str, payload: Any = None) -> tuple[str, bytes | None]:
        """`message` is a command and its arguments. The reply is its result, or else an error."""
        command, *arguments = json.loads(message)
        try:
            result, arrays = getattr(self, f"_{command}")(payload, *arguments)
        except BelieverError as error:
            return json.dumps({"error": str(error)}), None
        return json.dumps({"result": result}), arrays

    def _open(self, task: TaskName, settings: str, privileged: bool) -> Answer:
        self._config = config = Config.model_validate_json(settings)
        options = config.model_dump(include={"env_args", "state", "workers"})
        simulator = open_simulator(task, config.lanes, privileged=privileged, **options)
        self._simulator = self._stack.enter_context(simulator)
        self._stack.enter_context(torch_settings(config, simulator.interface))
        return [fingerprint(simulator), simulator.lanes, simulator.seconds_per_frame], None

    def _close(self, _: None) -> Answer:
        self._stack.close()
        return None, None

    def _call(self, _: None, *parts: Any) -> Answer:
        return self._started().call(Call(*parts)), None

    def _catch_up(self, _: None, *calls: Any) -> Answer:
        self._started().catch_up(Call(*parts) for parts in calls)
        return None, None

    def _started(self) -> Simulator:
        """An environment may lack its attributes until it has been reset."""
        if not self._was_reset:
            self._simulator.reset(0)
            self._was_reset = True
        return self._simulator

    def _begin(self, weights: bytes | None, *parts: Any) -> Answer:
        """Drop any piece under way, and start on another."""
        job = Job(*parts)
        if job.seed is not None:
            self._generator.manual_seed(job.seed)
            seed_global_generators(job.seed)
            self._was_reset = True
        if job.networks:
            blueprint, config = job.networks
            self._networks = Networks(
                Blueprint.model_validate_json(blueprint), Config.model_validate_json(config)
            )
        if weights:
            arrays = from_bytes(weights)
            for at, weight in enumerate(self._networks.weights()):
                weight.data.copy_(arrays[str(at)])
        self._playing: Playing = getattr(self, f"_play_{job.kind}")(job, **job.details)
        next(self._playing)
        return self._go_on(None)

    def _go_on(self, _: None) -> Answer:
        """The steps that it has just played, and the piece if that has ended it."""
        steps, until = 0, time.monotonic() + SLICE_SECONDS
        try:
            while not steps or time.monotonic() < until:
                steps += 1
                next(self._playing)
        except StopIteration as end:
            return [steps, end.value[0]], end.value[1]
        return [steps, None], None

    def _reset(self, seed: int) -> Lanes:
        return Lanes(self._simulator, seed, self._config.clock, _CPU)

    def _play_random(self, job: Job) -> Playing:
        if job.seed is not None:
            self._lanes = self._reset(job.seed)
        actions, steps = make_actions(self._simulator.interface.action), []
        for _ in range(job.steps):
            yield
            steps.append(self._lanes.step_at_random(actions, self._generator))
        return None, to_bytes(Experience.stack(steps).named())

    def _play_policy(
        self, job: Job, version: int, oracle_share: float, progress: float, longest: int
    ) -> Playing:
        simulator = self._simulator
        if job.seed is not None:
            given = (self._networks, self._generator, job.seed, longest)
            self._player = training_player(simulator, None, *given)
            simulator.take_infos()  # Those of earlier play.
        if cuts := self._player.lanes.cuts:
            cuts.progress = progress
        # Each stream rounds its few lanes' share differently, so that together they have it.
        rounding = job.stream * GOLDEN % 1 / simulator.lanes if oracle_share else 0
        for _ in range(job.steps):
            yield
            self._player.step(oracle_share + rounding)
        return simulator.take_infos(), to_bytes(self._player.take_rollout(version).named())

    def _play_held_out(self, job: Job, is_trial: bool, parts: int) -> Playing:
        assert job.seed is not None
        began = time.monotonic()
        player = Player(self._reset(job.seed), self._networks, self._generator)
        recorder = Recorder(player, job.steps, is_trial, job.stream, parts)
        for steps in range(1, job.steps + 1):
            yield
            recorder.step()
            if (time.monotonic() - began) * (steps + 1) / steps > job.seconds:
                break
        return pack_beliefs(recorder.beliefs), to_bytes(recorder.recording().named())
