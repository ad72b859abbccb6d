"""A run's play, spread over a cluster.

The learner keeps the batches of a local run. A collector has a small share of their lanes, and a
rollout is made of the pieces that arrive first, whoever played them.
"""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
import ray.cloudpickle
import torch
from torch import Tensor

from believer.envs.adapters.selection import LaneRule
from believer.envs.discovery.naming import TaskName
from believer.envs.hooks import Call, Tally
from believer.envs.simulator import Simulator
from believer.errors import BelieverError
from believer.train.config import settings
from believer.train.config.schema import Config
from believer.train.data.experience import Experience
from believer.train.data.records import to_bytes
from believer.train.data.rollout import Rollout
from believer.train.networks.bundle import Networks
from believer.train.play.arena import RandomPieces
from believer.train.play.cluster.fleet import Fleet
from believer.train.play.cluster.joining import joined, last_line
from believer.train.play.cluster.node import SLICE_SECONDS, fingerprint
from believer.train.play.cluster.shift import Shift
from believer.train.play.collectors import LEAST_STEPS, Order, mean_infos
from believer.train.play.held_out import HeldOut, Recording, summarise, unpack_beliefs
from believer.train.play.shipping import on_node, own_modules, zip_sources
from believer.train.run.budget import Budget
from believer.train.run.folder import Run
from believer.train.run.stopping import Stop

LEAST_PIECES = 8  # In a rollout, if it has as many environments.
# Rollouts in play at once, which is how many updates old their weights are when they are learned.
MOST_LAG = {"ppo": 4, "replay": 16}
MOST_RANDOM_STEPS = 64


class ClusterArena:
    def __init__(
        self,
        run: Run,
        task: TaskName,
        simulator: Simulator,
        lanes: int | LaneRule,
        stack: ExitStack,
        stop: Stop,
        say: Callable[[str], None],
    ) -> None:
        """`simulator` has the fewest lanes that show the task. Closing `stack` ends it all."""
        self.run, self.simulator, config = run, simulator, run.config
        assert config.ray
        sources = zip_sources(filter(None, (task, config.encoder)), config.env_args)
        with stop.waiting():
            stack.enter_context(joined(config.ray))
        # A step may wait for a program that takes the collector's CPU, so workers are no default.
        workers = config.workers or 0
        self.cpus = 1 if simulator.waits else max(workers, 1)
        count = config.collectors or max(self._room(ray.available_resources()), 1)
        if callable(lanes):
            at_once = count * max(workers, 1)
            lanes = lanes(simulator.seconds_per_frame / at_once, simulator.interface.action)
        environments = max(lanes // simulator.team // max(count, LEAST_PIECES), workers, 1)
        self.width = environments * simulator.team
        self.pieces = max(round(lanes / self.width), 1)

        own = _for_nodes(config, lanes=self.width, workers=workers, threads=1)
        sent = (sources, _send(on_node(task)))
        self.fleet = Fleet(*sent, (own, bool(simulator.state)), self.cpus, self._wanted, stop, say)
        stack.callback(self.fleet.close)
        spaces, self.width, seconds = self.fleet.facts()  # A batch may have a size of its own.
        if spaces != fingerprint(simulator):
            raise BelieverError("the environment's spaces on the cluster differ from those here")
        self.pieces = max(round(lanes / self.width), 1)
        self.paced, used = copy.copy(simulator), min(count, self._most())
        self.paced.lanes, self.paced.seconds_per_frame = self.pieces * self.width, seconds / used
        say(f"It plays on {used} collector(s), each with {self.width} lane(s).")
        if used < count:
            say("More would play with stale weights. To use them, raise `lanes`.")
        if simulator.waits and config.workers is None:
            say("Its steps mostly wait. If that leaves the nodes idle, try --set workers=4.")

    def _room(self, resources: dict[str, float]) -> int:
        return int(resources.get("CPU", 0) // self.cpus)

    def _most(self) -> int:
        config = self.run.config
        return config.collectors or MOST_LAG[config.algorithm] * self.pieces

    def _wanted(self) -> int:
        """A number that is given is asked for even if the cluster is short, so that it may grow."""
        room = self.run.config.collectors or self._room(ray.cluster_resources())
        return min(max(room, 1), self._most())

    @contextmanager
    def working(self, shift: Shift, budget: Budget) -> Iterator[None]:
        """Frames that were played but never taken count too."""
        try:
            with self.fleet.working(shift):
                yield
        finally:
            budget.spend(max(shift.played - shift.taken * shift.steps, 0) * self.width)

    def play_at_random(
        self, budget: Budget, generator: torch.Generator, seed: int, frames: float
    ) -> RandomPieces:
        step_seconds = self.simulator.seconds_per_frame * self.width
        steps = min(SLICE_SECONDS / max(step_seconds, 1e-9), frames / self.paced.lanes / 4)
        steps = int(min(max(steps, LEAST_STEPS), MOST_RANDOM_STEPS))
        shift = Shift("random", seed, steps, math.ceil(frames / (steps * self.width)))
        shift.backlog = MOST_LAG["ppo"] * self.pieces
        with self.working(shift, budget):
            while True:
                for piece in (pieces := self.fleet.take(shift, 1)):
                    budget.spend(steps * self.width)
                    yield 1 + piece.stream, _on(generator, Experience.from_named(piece.arrays))
                if not pieces:  # Some were lost, or are late.
                    with self.fleet.changing():
                        shift.allowed += 1

    @contextmanager
    def collector(
        self, budget: Budget, generator: torch.Generator, seed: int, networks: Networks
    ) -> Iterator[ClusterCollector]:
        shift = Shift("policy", seed, 0, 0, self.pieces, networks=_describe(networks))
        with self.working(shift, budget):
            yield ClusterCollector(self, shift, budget, generator)

    def hold_out(
        self,
        budget: Budget,
        generator: torch.Generator,
        seed: int,
        networks: Networks,
        is_trial: bool,
    ) -> HeldOut:
        """The lanes of a collector that is lost or late are left out of the score."""
        shift = Shift("held_out", seed, budget.held_out_steps(), self.pieces)
        shift.until = time.monotonic() + budget.held_out_until(is_trial) - budget.elapsed()
        shift.networks, shift.weights = _describe(networks), _publish(networks.weights())
        shift.details = {"is_trial": is_trial, "parts": self.pieces}
        try:
            with self.fleet.working(shift):
                pieces = sorted(self.fleet.take(shift, self.pieces), key=lambda each: each.stream)
        finally:
            budget.spend(shift.played * self.width)
        parts = [(Recording.from_named(p.arrays), unpack_beliefs(p.notes)) for p in pieces]
        return summarise(parts) if parts else HeldOut()


class ClusterCollector:
    """An order stands until the next, so the collectors play on through an update."""

    ahead = False

    def __init__(
        self, arena: ClusterArena, shift: Shift, budget: Budget, generator: torch.Generator
    ) -> None:
        self.arena, self.shift, self.budget, self.generator = arena, shift, budget, generator
        self.infos: dict[str, float] = {}

    def order(self, weights: list[Tensor], order: Order) -> None:
        arena, shift, published = self.arena, self.shift, _publish(weights)
        self.budget.lanes_at_work = len(arena.fleet) * arena.width
        with arena.fleet.changing():
            shift.steps = shift.steps or order.steps  # Pieces of one length fit together.
            left = min(self.budget.room(0)[0] * arena.pieces / shift.steps, 1 << 30)
            shift.allowed, shift.until = shift.taken + int(left), time.monotonic() + order.seconds
            shift.weights = published
            shift.details = {
                "version": order.version,
                "oracle_share": order.oracle_share,
                "progress": order.progress,
                "longest": self.budget.counters.episode_steps,
            }

    def take(self) -> Rollout | None:
        arena, tally = self.arena, Tally()
        if not (pieces := arena.fleet.take(self.shift, arena.pieces)):
            return None
        for piece in pieces:
            for name, sums in piece.notes.items():
                tally.count(name, *sums)
        self.infos = mean_infos(tally.take())
        rollout = Rollout.side_by_side([Rollout.from_named(piece.arrays) for piece in pieces])
        streams = torch.tensor([piece.stream for piece in pieces])
        rollout.lanes = (arena.width * streams[:, None] + torch.arange(arena.width)).flatten()
        return _on(self.generator, rollout)

    def call(self, call: Call) -> list[Any]:
        return self.arena.fleet.call(call)


def _send(task: TaskName) -> Any:
    """A function without a name goes by Ray's means, with what it uses of the user's modules.

    It may pass through the head, which has none of their files.
    """
    with ExitStack() as undo:
        for module in () if isinstance(task, str) else own_modules(task):
            ray.cloudpickle.register_pickle_by_value(module)
            undo.callback(ray.cloudpickle.unregister_pickle_by_value, module)
        try:
            return ray.put(task)
        except Exception as error:  # Whatever the objects that it holds may raise.
            cause = last_line(error.__cause__ or error)
            raise BelieverError(
                f"Ray cannot send the task's function ({cause}); give it as file.py:callable"
            ) from None


def _for_nodes(config: Config, **changes: Any) -> str:
    encoder = config.encoder and on_node(config.encoder)
    return settings.changed(config, changes | {"encoder": encoder}).model_dump_json()


def _describe(networks: Networks) -> tuple[str, str]:
    return networks.agent.blueprint.model_dump_json(), _for_nodes(networks.config)


def _publish(weights: list[Tensor]) -> Any:
    """Each node fetches them once, however many collectors it has."""
    return ray.put(to_bytes({str(at): weight for at, weight in enumerate(weights)}))


def _on(generator: torch.Generator, record: Any) -> Any:
    return record.map(lambda tensor: tensor.to(generator.device))
