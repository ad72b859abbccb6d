"""The state code φ(s): a compact account of what is hidden and matters."""

import torch
from torch import Tensor

from believer.train.data import screening
from believer.train.data.experience import Experience
from believer.train.data.replay import Replay
from believer.train.data.rollout import Rollout
from believer.train.networks.representation import Representation
from believer.train.objectives import estimators
from believer.train.objectives.base import Metrics, Pretrained, Shared
from believer.train.objectives.optimiser import Optimiser

SAMPLE = 1024
COLLAPSED = 0.03  # A code's total variance. One clear bit gives about 1.
UNCOVER_EVERY = 32  # Rollouts.


@torch.no_grad()
def sample_codes(shared: Shared, replay: Replay) -> Tensor:
    return shared.networks.representation.code(replay.sample(SAMPLE, shared.generator).state)


class StateCode(Pretrained):
    phase = "representation"
    optimiser: Optimiser

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self.network, self.settings = self.networks.representation, self.config.representation
        self.optimiser = Optimiser(self.network.parameters(), self.config)
        self.extra_updates = self.settings.extra_updates

    def begin(self) -> float:
        settings = self.settings
        if not settings.learn:
            return 0
        if settings.epochs is None:
            return settings.updates
        return settings.epochs * len(self.shared.sources.richest) / settings.batch

    def pretrain(self, replay: Replay, progress: float) -> Metrics:
        return self.update(replay, self.settings.rate * self.shared.decay(progress))

    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        settings, decay = self.settings, self.shared.decay(progress)
        if not (settings.learn and settings.refit):
            return {}
        played, terms = rollout.experience.real_frames(), {}
        self.network.follow_rewards(played.reward, self.shared.adaptation(progress))
        if self.shared.counters.updates % UNCOVER_EVERY == 0:
            self._uncover(played)
        updates = settings.refit * rollout.experience.first.numel() / settings.batch
        for replay in self.shared.refits(updates, progress):
            # The code settles before the belief and the policy, which have to follow it.
            terms = self.update(replay, settings.refit_rate * decay**2)
        return {f"representation/{name}": term for name, term in terms.items()}

    def update(self, replay: Replay, rate: float) -> Metrics:
        settings = self.settings
        batch, counted = replay.transitions(settings.batch, self.generator)
        action = self.agent.actions.features(batch.action)
        with self.optimiser.precision:
            terms = self.network.losses(batch, action, self.generator)
        means = estimators.means(terms, counted)
        kl_share = 0.1**self.shared.repairs.representation  # Each loosens the bottleneck tenfold.
        weights = {
            "kl": settings.kl * kl_share,
            "reward": settings.reward,
            "next_state": settings.next_state,
            "next_observation": settings.next_observation,
            "reconstruction": settings.reconstruction,
        }
        self.optimiser.step(means, weights, rate)
        return {**means}

    @torch.no_grad()
    def errors(self, replay: Replay) -> Tensor:
        generator = torch.Generator(replay.device).manual_seed(0)
        batch, counted = replay.transitions(2 * SAMPLE, generator)
        terms = self.network.losses(batch, self.agent.actions.features(batch.action), generator)
        means = estimators.means(terms, counted)
        hidden = self.network.read_hidden(batch.state).var(0).sum().clamp_min(1)
        return torch.stack([means["reward"], means["reconstruction"] / hidden])

    @torch.no_grad()
    def repair(self) -> str | None:
        if not self.settings.learn:
            return None
        state = self.shared.sources.richest.sample(SAMPLE, self.generator).state
        varies = self.network.read_hidden(state).var(0).sum() > 0.5
        if not (varies and self.network.code(state).var(0).sum() < COLLAPSED):
            return None
        fresh = Representation(self.agent)
        for old, new in zip(self.network.parameters(), fresh.parameters(), strict=True):
            old.copy_(new)
        return "The state code has collapsed; learning it again with a looser bottleneck."

    def _uncover(self, sample: Experience) -> None:
        """Give back to the code any feature that has stopped being a copy of an observed one."""
        if self.network.hidden.all():
            return
        features = self.network.features(sample.state), self.agent.features(sample.observation)
        copies, varied, _ = screening.find_copies(*features)
        self.network.hidden[: len(copies)][varied & ~copies] = 1
        if estimator := self.agent.estimator:
            estimator.hidden[varied & ~copies] = 1
