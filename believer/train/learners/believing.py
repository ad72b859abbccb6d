"""Believer: the state code, the belief over it, their repairs, and the guidance that they give."""

from collections.abc import Iterator

import torch
from torch import Tensor

from believer.train.budget import Budget, Phase
from believer.train.experience import Experience, Replay
from believer.train.learners.plain import Metrics
from believer.train.learners.replaying import ReplayingLearner
from believer.train.networks.model import Model
from believer.train.phases.belief import BeliefLearner
from believer.train.phases.representation import RepresentationLearner

MAX_REPAIRS = 2  # Of each kind. Some tasks do hide nothing, or give nothing away.
UNCOVER_EVERY = 32  # Rollouts.


class BelievingLearner(ReplayingLearner):
    def __init__(self, model: Model, budget: Budget, generator: torch.Generator) -> None:
        super().__init__(model, budget, generator)
        self.representation = RepresentationLearner(model, self.config, generator)
        self.belief = BeliefLearner(model, self.config, generator)
        self.optimisers["representation"] = self.representation.optimiser
        self.optimisers["belief"] = self.belief.optimiser
        code = self.config.representation
        if code.learn:
            self.phases = ("representation", *self.phases)
        self.code_follows = code.learn and code.refit > 0

    def prepare(self, sample: Experience, play: Replay) -> None:
        self.representation.prepare(sample)
        super().prepare(sample, play)

    def pretrain(self, phase: Phase) -> Iterator[tuple[float, Metrics]]:
        if phase == "representation":
            return self._learn_representation()
        if not (self.position.updates or self.position.belief_repairs):
            self.model.agent.vae.start_from(self.representation.codes(self.source()))
        return super().pretrain(phase)

    def _learn_representation(self) -> Iterator[tuple[float, Metrics]]:
        config, frames = self.config.representation, len(self.source())
        updates = config.updates if config.epochs is None else config.epochs * frames / config.batch
        for progress, replay in self._pretraining(updates):
            ramp = min(1, progress / config.kl_ramp) if config.kl_ramp else 1
            rate = config.rate * self.decay(progress)
            yield progress, {**self.representation.update(replay, rate, ramp * self._kl_share())}

    def _kl_share(self) -> float:
        """Each repair of a collapsed code loosens the bottleneck tenfold."""
        return 0.1**self.position.code_repairs

    def repair(self, *phases: Phase) -> str | None:
        position = self.position
        repairs = {"representation": position.code_repairs, "belief": position.belief_repairs}
        due = [
            p for p in phases if p in self.phases and repairs[p] < MAX_REPAIRS * self.config.repair
        ]
        if "representation" in due and self.representation.collapsed(self.source()):
            position.code_repairs += 1
            position.belief_repairs = 0
            self.representation.start_over()
            self.budget.begin("representation")
            return "The state code has collapsed; learning it again with a looser bottleneck."
        if "belief" in due and self.belief.explained() < 0.01:
            position.belief_repairs += 1
            self.budget.begin("belief")
            return "The belief knows no more than its prior; training it for longer."
        return None

    def oracle_share(self, progress: float) -> float:
        return self.config.policy.oracle * self._guidance(progress)

    def _information(self, progress: float) -> float:
        if bonus := self.config.policy.information * self._guidance(progress):
            codes = self.representation.codes(self.source(logged_share=0))
            bonus /= codes.var(0).sum().item() + 0.1
        return bonus

    def _guidance(self, progress: float) -> float:
        """How much is left of the oracle and the information bonus."""
        return max(0, 1 - progress / self.config.policy.guide_until)

    def _hidden(self, state: list[Tensor]) -> list[Tensor]:
        return [self.model.representation.read_hidden(state)]

    def _adapt(self, played: Experience, sample: Experience, rate: float) -> None:
        super()._adapt(played, sample, rate)
        if self.code_follows:
            self.model.representation.features.adapt(sample.state, rate)
            self.representation.follow_rewards(played, rate)
            if self.position.updates % UNCOVER_EVERY == 0:
                self.representation.uncover(played)

    def _refit(self, frames: int, progress: float) -> Metrics:
        config, terms = self.config.representation, {}
        # The code settles before the belief and the policy, which have to follow it.
        rate = config.refit_rate * self.decay(progress) ** 2
        for replay in self._refitting(
            self.code_follows * config.refit * frames / config.batch, progress
        ):
            terms = self.representation.update(replay, rate, self._kl_share())
        named: Metrics = {f"representation/{name}": term for name, term in terms.items()}
        return named | super()._refit(frames, progress)
