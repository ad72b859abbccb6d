"""The belief over the code, the state and the next reward, which trains the history model."""

import math
from collections import deque

import torch
from torch import Tensor, nn

from believer.train.agent.vae import VAE
from believer.train.data.experience import Experience
from believer.train.data.replay import Replay
from believer.train.data.rollout import Rollout
from believer.train.objectives import estimators
from believer.train.objectives.base import Metrics, Pretrained, Shared
from believer.train.objectives.code import COLLAPSED, sample_codes
from believer.train.objectives.optimiser import Optimiser
from believer.train.objectives.reading import HistoryReader

FULLY_WEIGHTED_FEATURES, USUAL_WINDOW = 64, 32
# A reward's noise can drown the state. But attention's few reads go to whichever loss pulls
# hardest, and the reward must have the first call on them.
FORESIGHT_WEIGHTS = 2, 48
LITTLE_EXPLAINED = 0.9  # An error, as a share of the variance.


class BeliefObjective(Pretrained):
    phase = "belief"
    optimiser: Optimiser

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        assert isinstance(self.agent.inference, VAE)
        self.vae, self.settings = self.agent.inference, self.config.belief
        self.reader = HistoryReader(self.agent, self.generator)
        agent, settings = self.agent, self.settings
        parts = filter(None, (agent.history, self.vae, agent.estimator, agent.foresight))
        self.optimiser = Optimiser(nn.ModuleList(parts).parameters(), self.config)
        # Longer windows count as more updates.
        self.extra_updates = (
            settings.extra_updates * USUAL_WINDOW // max(settings.window, USUAL_WINDOW)
        )
        self.weights = {"reconstruction": 1, "kl": 1, "mean": settings.mean}
        if agent.estimator:
            # However large the state, it does not drown what else the memory has to learn.
            share = min(1, FULLY_WEIGHTED_FEATURES / max(agent.estimator.counts.size, 1))
            self.weights["state"] = settings.state * share
        if agent.foresight:
            self.weights["foresight"] = (
                settings.foresight * FORESIGHT_WEIGHTS[settings.attention > 0]
            )
        self._hidden: tuple[Tensor, Tensor] | None = None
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
        self._hidden = None  # The code's refit may have found more.
        if self.config.anneal and (explained := self.explained()) > 0.9:
            # Most of a nearly exact belief's error comes from the updates themselves.
            decay *= max(0.15, (10 * (1 - explained)) ** 0.5)
        if self.agent.foresight:
            rewards = rollout.experience.reward[rollout.experience.counted]
            self.agent.foresight.follow(rewards, self.shared.adaptation(progress))
        updates = self.reader.updates_for(rollout.experience.first.numel())
        for replay in self.shared.refits(updates, progress, self.settings.rehearsal):
            terms = self.update(replay, self.settings.refit_rate * decay)
        return {f"belief/{name}": term for name, term in terms.items()}

    def _losses(self, batch: Experience, context: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Each loss's mean, and the true codes."""
        agent = self.agent
        with torch.no_grad():
            code = self.networks.representation.code(batch.state)
        terms = self.vae.losses(context, code, self.generator)
        if agent.estimator:
            self._hidden = self._hidden or agent.estimator.find_hidden()
            terms |= agent.estimator.losses(context, batch.state, *self._hidden)
        if agent.foresight:
            action = agent.actions.features(batch.action)
            terms["foresight"] = agent.foresight.loss(context, action, batch.reward)
        return estimators.means(terms, batch.instructive), code

    @torch.no_grad()
    def errors(self, replay: Replay) -> Tensor:
        """Of the code, the state and the reward, each as a share of its variance."""
        agent, reads = self.agent, list(self.reader.read_afresh(replay))
        batch = Experience.concatenate([batch for batch, _, _ in reads])
        means, code = self._losses(batch, torch.cat([context for _, context, _ in reads]))
        shares = [means["mean"] / code.var(0).sum().clamp_min(COLLAPSED)]
        if estimator := agent.estimator:
            variance = estimator.features(batch.state).var(0) @ estimator.hidden
            shares.append(means["state_error"] / variance.clamp_min(COLLAPSED))
        if agent.foresight:
            variance = (batch.reward / agent.foresight.unit).var()
            shares.append(means["foresight"] / variance.clamp_min(COLLAPSED))
        return torch.stack(shares)

    def update(self, replay: Replay, rate: float) -> Metrics:
        with self.optimiser.precision:
            batch, context, _ = self.reader.read(replay)
            means, code = self._losses(batch, context)
        self.optimiser.step(means, self.weights, rate)
        ordinary = batch.instructive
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
        held_out = self.shared.sources.held_out
        return self.explained() > 0.1 or (
            held_out is not None and bool(self.errors(held_out).min() < LITTLE_EXPLAINED)
        )

    def repair(self) -> str | None:
        # Attention is there to fetch what the reward asks for, which the code may not hold.
        if not self.explained() < 0.01 or self.settings.attention:
            return None
        # A code with no detail leaves the state to the estimate, so that has its say.
        if self.agent.estimator and not self.config.representation.detail_size:
            sources = self.shared.sources
            if self.errors(sources.held_out or sources.played)[1] < LITTLE_EXPLAINED:
                return None
        return "The belief knows no more than its prior; training it for longer."
