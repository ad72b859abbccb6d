"""The belief p(φ(s) | history), which trains the history model."""

import math
from collections import deque

import torch
from torch import Tensor

from believer.train.agent.vae import VAE
from believer.train.data.replay import Replay
from believer.train.data.rollout import Rollout
from believer.train.objectives import estimators
from believer.train.objectives.base import Metrics, Pretrained, Shared
from believer.train.objectives.code import COLLAPSED, sample_codes
from believer.train.objectives.optimiser import Optimiser
from believer.train.objectives.reading import HistoryReader


class BeliefObjective(Pretrained):
    phase = "belief"
    optimiser: Optimiser

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        assert isinstance(self.agent.inference, VAE)
        self.vae, self.settings = self.agent.inference, self.config.belief
        self.reader = HistoryReader(self.agent, self.generator)
        parameters = [*self.agent.history.parameters(), *self.vae.parameters()]
        self.optimiser = Optimiser(parameters, self.config)
        self._centre: Tensor | None = None
        self._errors: deque[Tensor] = deque(maxlen=32)

    def begin(self) -> float:
        shared = self.shared
        if not (shared.counters.updates or shared.repairs.belief):
            self.vae.start_from(sample_codes(shared, shared.sources.richest))
        return self.settings.updates * 2**shared.repairs.belief

    def pretrain(self, replay: Replay, progress: float) -> Metrics:
        return self.update(replay, self.settings.rate * self.shared.decay(progress / 2))

    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        decay, terms = self.shared.decay(progress), {}
        if self.config.anneal and (explained := self.explained()) > 0.9:
            # Most of a nearly exact belief's error comes from the updates themselves.
            decay *= max(0.15, (10 * (1 - explained)) ** 0.5)
        updates = self.reader.updates_for(rollout.experience.first.numel())
        for replay in self.shared.refits(updates, progress):
            terms = self.update(replay, self.settings.refit_rate * decay)
        return {f"belief/{name}": term for name, term in terms.items()}

    def update(self, replay: Replay, rate: float) -> Metrics:
        with self.optimiser.precision:
            batch, context, _ = self.reader.read(replay)
            with torch.no_grad():
                code = self.networks.representation.code(batch.state)
            terms = self.vae.losses(context, code, self.generator)
        ordinary = batch.instructive
        means = estimators.means(terms, ordinary)
        self.optimiser.step(means, {"reconstruction": 1, "kl": 1, "mean": self.settings.mean}, rate)
        # One batch holds few episodes, so its own mean would be a better guess than any prior.
        centre = ordinary.float() @ code / ordinary.sum().clamp_min(1)
        self._centre = centre if self._centre is None else self._centre.lerp(centre, 0.05)
        means["code_variance"] = ((code - self._centre).square().sum(1) * ordinary).mean()
        self._errors.append(torch.stack([means["mean"].detach(), means["code_variance"]]))
        return {**means}

    def explained(self) -> float:
        """The share of the code's variance that the belief has lately explained; NaN if unknown."""
        if len(self._errors) < 8:
            return math.nan
        error, variance = torch.stack(list(self._errors)).mean(0).tolist()
        return 1 - error / variance if variance > COLLAPSED else math.nan

    def has_learned(self) -> bool:
        return self.explained() > 0.1

    def repair(self) -> str | None:
        if self.explained() < 0.01:
            return "The belief knows no more than its prior; training it for longer."
        return None
