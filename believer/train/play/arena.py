"""Where a run's three kinds of play take place: at random, for the policy, and held out."""

from collections.abc import Generator
from contextlib import AbstractContextManager
from typing import Protocol

import torch

from believer.envs.simulator import Simulator
from believer.train.agent.actions import make_actions
from believer.train.data.experience import Experience
from believer.train.networks.bundle import Networks
from believer.train.play.collectors import Collector, open_collector
from believer.train.play.held_out import HeldOut, Recorder, summarise
from believer.train.play.lanes import Lanes
from believer.train.play.player import Player
from believer.train.run.budget import Budget
from believer.train.run.stopping import Stop

RandomPieces = Generator[tuple[int, Experience]]


class Arena(Protocol):
    simulator: Simulator  # On this machine. It describes the task, wherever that is played.
    paced: Simulator  # To read the lanes and the speed of all the play from.

    def play_at_random(
        self, budget: Budget, generator: torch.Generator, seed: int, frames: float
    ) -> RandomPieces:
        """Pieces [T, B] without end, of which about `frames` are wanted, each with its stream.

        A piece continues the last of its stream. Stream 0 is this machine's.
        """

    def collector(
        self, budget: Budget, generator: torch.Generator, seed: int, networks: Networks
    ) -> AbstractContextManager[Collector]: ...

    def hold_out(
        self,
        budget: Budget,
        generator: torch.Generator,
        seed: int,
        networks: Networks,
        is_trial: bool,
    ) -> HeldOut:
        """In a trial, half of the environments take the most likely action."""


class LocalArena:
    def __init__(self, simulator: Simulator, clock: bool, stop: Stop) -> None:
        self.simulator = self.paced = simulator
        self.clock, self.stop = clock, stop

    def play_at_random(
        self, budget: Budget, generator: torch.Generator, seed: int, frames: float
    ) -> RandomPieces:
        lanes = self._lanes(generator, seed)
        actions = make_actions(self.simulator.interface.action).to(lanes.device)
        while True:
            step = lanes.step_at_random(actions, generator)
            budget.spend(lanes.count)
            yield 0, step.map(lambda tensor: tensor[None])

    def collector(
        self, budget: Budget, generator: torch.Generator, seed: int, networks: Networks
    ) -> AbstractContextManager[Collector]:
        longest = budget.counters.episode_steps
        return open_collector(self.simulator, self.stop, networks, generator, seed, longest)

    def hold_out(
        self,
        budget: Budget,
        generator: torch.Generator,
        seed: int,
        networks: Networks,
        is_trial: bool,
    ) -> HeldOut:
        until, steps = budget.held_out_until(is_trial), budget.held_out_steps()
        player = Player(self._lanes(generator, seed), networks, generator)
        recorder = Recorder(player, steps, is_trial)
        for _ in range(steps):
            recorder.step()
            budget.spend(self.simulator.lanes)
            self.stop.check()
            if budget.elapsed() >= until:
                break
        return summarise([(recorder.recording(), recorder.beliefs)])

    def _lanes(self, generator: torch.Generator, seed: int) -> Lanes:
        return Lanes(self.simulator, seed, self.clock, generator.device, self.stop)
