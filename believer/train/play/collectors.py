"""A collector takes weights and gives a rollout: played here, or in a fork during an update."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from believer.envs.forks import CAN_FORK, Fork, seed_global_generators, shared_array, usable_cores
from believer.envs.hooks import Call, Sums
from believer.envs.simulator import Simulator
from believer.train.config.schema import Config
from believer.train.data.records import from_bytes, to_bytes
from believer.train.data.rollout import Rollout
from believer.train.networks.bundle import Networks
from believer.train.play.cuts import Cuts
from believer.train.play.lanes import Lanes
from believer.train.play.player import Player
from believer.train.run.stopping import Stop

LEAST_STEPS = 2
INFO = "info/"


class Order(NamedTuple):
    """What to play."""

    version: int  # Of the weights.
    steps: int
    seconds: float  # The rollout ends early, after LEAST_STEPS, if it takes longer.
    oracle_share: float
    progress: float  # Of the policy phase.


class Collector(Protocol):
    ahead: bool  # It plays from the moment of an order, so that one can be placed before an update.
    infos: dict[str, float]  # The mean of each number in the infos of the rollout last taken.

    def order(self, weights: list[Tensor], order: Order) -> None: ...

    def take(self) -> Rollout | None:
        """The rollout that was last ordered, unless the budget ran out before it came."""

    def call(self, call: Call) -> list[Any]:
        """Make a call on the environments, once any rollout in play has ended."""


class LocalCollector:
    ahead = False

    def __init__(self, player: Player) -> None:
        self.player, self.weights = player, player.networks.weights()
        self.infos: dict[str, float] = {}
        self._played: tuple[Rollout, dict[str, float]] | None = None
        self._take_infos()  # Those of earlier play.

    def order(self, weights: list[Tensor], order: Order) -> None:
        _copy(weights, self.weights)
        self.ordered = order

    def take(self) -> Rollout:
        (rollout, self.infos), self._played = self._played or self._play(), None
        return rollout

    def _play(self) -> tuple[Rollout, dict[str, float]]:
        order, began = self.ordered, time.monotonic()
        if cuts := self.player.lanes.cuts:
            cuts.progress = order.progress
        for steps in range(1, order.steps + 1):
            self.player.step(order.oracle_share)
            if steps >= LEAST_STEPS and time.monotonic() - began > order.seconds:
                break
        return self.player.take_rollout(order.version), self._take_infos()

    def call(self, call: Call) -> list[Any]:
        with self.player.lanes.waiting():
            return self.player.lanes.simulator.call(call)

    def _take_infos(self) -> dict[str, float]:
        with self.player.lanes.waiting():
            return mean_infos(self.player.lanes.simulator.take_infos())


class EagerCollector(LocalCollector):
    """Plays as soon as it is ordered, and so gives a fork's rollouts without a second process."""

    ahead = True

    def order(self, weights: list[Tensor], order: Order) -> None:
        super().order(weights, order)
        self._played = self._play()


class ForkedCollector:
    """A LocalCollector in a process of its own, whose weights lie in shared memory."""

    ahead = True

    def __init__(
        self, networks: Networks, open_player: Callable[[ExitStack], Player], stop: Stop
    ) -> None:
        own, self.stop = networks.weights(), stop
        self.infos: dict[str, float] = {}
        self.calls: list[Call] = []
        self._played: bytes | None = None  # A rollout that had to make way for a call.
        self.weights = [
            torch.from_numpy(shared_array(weight.shape, weight.detach().numpy().dtype))
            for weight in own
        ]

        def start(stack: ExitStack) -> dict[str, Callable[..., Any]]:
            for weight, shared in zip(own, self.weights, strict=True):
                weight.data = shared
            local = LocalCollector(open_player(stack))

            def play(*order: Any) -> bytes:
                local.order(own, Order(*order))
                named = local.take().named()
                named |= {k: torch.tensor(v, dtype=torch.double) for k, v in local.infos.items()}
                return to_bytes(named)

            return {"play": play, "call": lambda *parts: local.call(Call(*parts))}

        self.fork = Fork(start)

    def order(self, weights: list[Tensor], order: Order) -> None:
        if self.fork.owes_answer:  # That it has started.
            self._answer()
        _copy(weights, self.weights)
        self.fork.ask("play", *order)

    def take(self) -> Rollout:
        arrays, self._played = from_bytes(self._played or self._answer()), None
        self.infos = {name: a.item() for name, a in arrays.items() if name.startswith(INFO)}
        return Rollout.from_named(arrays)

    def call(self, call: Call) -> list[Any]:
        if self.fork.owes_answer:
            self._played = self._answer()
        self.fork.ask("call", *call)
        results = self._answer()
        self.calls.append(call)
        return results

    def _answer(self) -> Any:
        with self.stop.waiting():
            return self.fork.answer()


def mean_infos(sums: Sums) -> dict[str, float]:
    return {f"{INFO}{name}": total / count for name, (total, count) in sums.items()}


def training_player(
    simulator: Simulator,
    stop: Stop | None,
    networks: Networks,
    generator: torch.Generator,
    seed: int,
    episode_steps: int,
) -> Player:
    """In lanes that have just been reset, and whose episodes training may cut."""
    config = networks.config
    lanes = Lanes(simulator, seed, config.clock, generator.device, stop)
    limits = (simulator.time_limit, config.policy.first_limit)
    lanes.cuts = Cuts(simulator.lanes, episode_steps, *limits, seed)
    return Player(lanes, networks, generator)


@torch.no_grad()
def _copy(weights: list[Tensor], into: list[Tensor]) -> None:
    for weight, own in zip(weights, into, strict=True):
        if own is not weight:
            own.copy_(weight)


@contextmanager
def open_collector(
    simulator: Simulator,
    stop: Stop,
    networks: Networks,
    generator: torch.Generator,
    seed: int,
    episode_steps: int,
) -> Iterator[Collector]:
    """`episode_steps` is the longest episode so far."""
    config, opener = networks.config, simulator.opener_for_fork()
    forks = CAN_FORK and opener is not None and (config.overlap or _has_a_spare_core(config))
    if not _plays_ahead(networks, generator.device, forks):
        yield LocalCollector(
            training_player(simulator, stop, networks, generator, seed, episode_steps)
        )
        return

    def player_of(played: Simulator, own: Networks) -> Player:
        apart = torch.Generator().manual_seed(seed)
        return training_player(played, stop, own, apart, seed, episode_steps)

    if opener is None or not forks:
        yield EagerCollector(player_of(simulator, copy.deepcopy(networks)))
        return

    def open_in_fork(stack: ExitStack) -> Player:
        seed_global_generators(seed)
        return player_of(stack.enter_context(opener()), networks)

    collector = ForkedCollector(networks, open_in_fork, stop)
    try:
        yield collector
    finally:
        Fork.close_all([collector.fork])
    with stop.waiting():
        simulator.catch_up(collector.calls)


def _has_a_spare_core(config: Config) -> bool:
    return config.workers != 0 and usable_cores() > 1


def _plays_ahead(networks: Networks, device: torch.device, forks: bool) -> bool:
    config = networks.config
    # Neither CUDA nor torch's pool of threads survives a fork.
    if config.overlap is False or device.type != "cpu" or torch.get_num_threads() > 1:
        return False
    if config.minutes is not None:
        return forks
    # A budget in frames alone gives the same agent whatever the number of cores. A narrow Gaussian
    # moves far in one update, so there PPO learns less from each stale frame.
    is_delicate = config.algorithm == "ppo" and all(networks.agent.actions.continuous())
    return bool(config.overlap) or not is_delicate
