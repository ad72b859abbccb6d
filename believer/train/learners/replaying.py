"""Learners whose memory is pretrained, and then refitted, from a replay."""

import math
from collections.abc import Iterator

import torch

from believer.train.budget import Budget, Phase
from believer.train.experience import Experience, Replay
from believer.train.learners.plain import Learner, Metrics
from believer.train.networks.model import Model
from believer.train.phases.belief import HistoryLearner, PredictionLearner


class ReplayingLearner(Learner):
    phases: tuple[Phase, ...] = ("belief", "policy")
    belief: HistoryLearner
    replay: Replay | None = None

    def remember(self, experience: Experience) -> None:
        if self.replay is None:
            self.replay = Replay(experience, self.config.belief.replay)
        else:
            self.replay.add(experience)

    def source(self, update: int = 1, logged_share: float = 1) -> Replay:
        """Where an update reads from: the dataset for its share of them, else the replay."""
        assert self.replay is not None
        return self.logged if self.logged and _numbers(update, logged_share) else self.replay

    def pretrain(self, phase: Phase) -> Iterator[tuple[float, Metrics]]:
        config = self.config.belief
        for progress, replay in self._pretraining(config.updates * 2**self.position.belief_repairs):
            yield progress, {**self.belief.update(replay, config.rate * self.decay(progress / 2))}
        self.position.belief_learned = self.belief.explained() > 0.1

    def _pretraining(self, updates: float) -> Iterator[tuple[float, Replay]]:
        position, progress_of = self.position, self.budget.phase_progress
        while updates and (progress := progress_of(position.updates, updates)) < 1:
            position.updates += 1
            yield progress, self.source(position.updates, 0.9)

    def _refitting(self, per_rollout: float, progress: float) -> Iterator[Replay]:
        """A source for each of this rollout's updates, when there are `per_rollout` on average."""
        for update in _numbers(self.position.updates, per_rollout):
            yield self.source(update, 0.25 * (1 - progress))

    def _refit(self, frames: int, progress: float) -> Metrics:
        config, decay, terms = self.config.belief, self.decay(progress), {}
        if self.config.anneal and (explained := self.belief.explained()) > 0.9:
            # Most of a nearly exact belief's error comes from the updates themselves.
            decay *= max(0.15, (10 * (1 - explained)) ** 0.5)
        for replay in self._refitting(
            config.refit * frames / self.belief.frames_per_update, progress
        ):
            terms = self.belief.update(replay, config.refit_rate * decay)
        return {f"belief/{name}": term for name, term in terms.items()}


class PredictingLearner(ReplayingLearner):
    def __init__(self, model: Model, budget: Budget, generator: torch.Generator) -> None:
        super().__init__(model, budget, generator)
        self.belief = PredictionLearner(model, self.config, generator)
        self.optimisers["belief"] = self.belief.optimiser

    def prepare(self, sample: Experience, play: Replay) -> None:
        super().prepare(sample, play)
        self.model.agent.latent.reward_std.fill_(sample.reward.std().item() or 1)


def _numbers(turn: int, per_turn: float) -> range:
    """The whole numbers that fall in one turn, when each turn adds `per_turn`."""
    return range(math.floor((turn - 1) * per_turn), math.floor(turn * per_turn))
