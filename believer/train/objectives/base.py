"""What the loop asks of an objective, and what objectives share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from believer.train.data.replay import Replay, Sources, numbers_in_turn
from believer.train.data.rollout import Rollout
from believer.train.networks.bundle import Networks
from believer.train.objectives.optimiser import Optimiser
from believer.train.run.budget import Counters, Phase
from believer.train.run.repairs import Repairs

Metrics = dict[str, Tensor | float]
LOGGED_SHARE = 0.25  # Of refits, as the policy phase begins.
EARLY_ROLLOUTS = 20


@dataclass(frozen=True)
class Shared:
    """Objectives train `networks` and draw from `generator`. They only read the rest."""

    networks: Networks
    generator: torch.Generator
    sources: Sources
    counters: Counters
    repairs: Repairs

    def decay(self, progress: float) -> float:
        """The share of a learning rate that is left: all at first, then falling to nothing."""
        return min(1, 0.01 + 1.5 * (1 - progress)) if self.networks.config.anneal else 1

    def adaptation(self, progress: float) -> float:
        """How far standard units move towards a rollout's. Later they average over more."""
        settled = min(max(EARLY_ROLLOUTS / max(self.counters.updates, 1), 0.1), 1)
        return self.networks.config.inputs.adaptation * settled * self.decay(progress)

    def refits(self, per_rollout: float, progress: float, random: float = 0) -> Iterator[Replay]:
        """A source for each of this rollout's updates, when there are `per_rollout` on average."""
        for update in numbers_in_turn(self.counters.updates, per_rollout):
            yield self.sources.for_update(update, LOGGED_SHARE * (1 - progress), random)


class Objective(ABC):
    phase: Phase = "policy"  # Which names its optimiser in a checkpoint.
    optimiser: Optimiser | None = None
    reads_replay = False

    def __init__(self, shared: Shared) -> None:
        self.shared, self.networks, self.generator = shared, shared.networks, shared.generator
        self.agent, self.config = self.networks.agent, self.networks.config

    def oracle_share(self, progress: float) -> float:
        """Of the lanes of the next rollout."""
        return 0

    @abstractmethod
    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        """Take a turn at a rollout. `progress` is the policy phase's, from 0 to 1."""


class Pretrained(Objective):
    """An objective with a phase of its own before the policy's."""

    reads_replay = True
    extra_updates = 0  # That the phase may take, while they still improve it.

    @abstractmethod
    def begin(self) -> float:
        """Start or resume the phase, and say how many updates it takes at least."""

    @abstractmethod
    def pretrain(self, replay: Replay, progress: float) -> Metrics:
        """Make one of those updates."""

    @abstractmethod
    def errors(self, replay: Replay) -> Tensor:
        """What is left to learn, as shares from 0 to about 1, always on the same frames."""

    def has_learned(self) -> bool:
        """Whether the phase is known to have worked."""
        return False

    def repair(self) -> str | None:
        """If it has failed silently, get ready to go through its phase again, and say why."""
        return None
