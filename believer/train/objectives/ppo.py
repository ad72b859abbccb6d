"""PPO, the same for every method."""

import torch
from torch import Tensor, nn

from believer.train.data.experience import Experience
from believer.train.data.rollout import Percept, Rollout
from believer.train.networks.critic import Critic
from believer.train.objectives import estimators
from believer.train.objectives.base import Metrics, Objective, Shared
from believer.train.objectives.optimiser import Optimiser
from believer.train.objectives.recall import Recall, shuffled

MAX_CORRECTION = 2.0  # Of a stale action's weight.
EXPLORE_UNTIL = 0.8  # When the entropy bonus has faded.


class PPO(Objective):
    optimiser: Optimiser

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        assert isinstance(self.networks.critic, Critic)
        self.critic, self.settings = self.networks.critic, self.config.policy
        self.policy, self.actions = self.agent.policy, self.agent.actions
        modules: list[nn.Module] = [self.policy, self.actions, self.critic]
        self.recall, self.history = Recall(self.networks), self.agent.trained_by_returns
        modules += [self.history] if self.history else []
        self.optimiser = Optimiser(nn.ModuleList(modules).parameters(), self.config)

    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        settings, anneal = self.settings, self.config.anneal
        entropy = settings.entropy * (max(0, 1 - progress / EXPLORE_UNTIL) if anneal else 1)
        entropy += 0 if rollout.exploration is None else rollout.exploration.item()
        metrics = self.update(rollout, settings.rate * self.shared.decay(progress), entropy)
        if anneal:
            self.actions.limit_noise(progress)
        return metrics

    @torch.no_grad()
    def estimate(self, rollout: Rollout, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Advantages and returns [T, B], given the networks' `inputs` [(T + 1) * B, ...]."""
        played, final = rollout.experience, rollout.final
        values = self.critic.value(inputs, rollout.percept.privileged.flatten(0, 1))
        values = values.reshape(-1, played.first.shape[1])
        next_value = values[1:].masked_fill(played.terminated, 0)
        if final is not None:
            next_value[played.truncated] = self.critic.value(
                self.networks.inputs(final), final.privileged
            )
        reward = played.reward if rollout.bonus is None else played.reward + rollout.bonus
        decays = (self.config.discount, self.settings.gae_lambda)
        advantage = estimators.advantages(reward, values[:-1], next_value, played.ended, *decays)
        return advantage, advantage + values[:-1]

    def update(self, rollout: Rollout, rate: float, entropy: float) -> Metrics:
        config, played = self.settings, rollout.experience.flatten()
        rows = played.counted.nonzero()[:, 0]
        if len(rows) < 2:
            return {}
        percepts, samples = rollout.percept.flatten(), rollout.sample
        with torch.no_grad():
            inputs = self.networks.inputs(percepts)
        with self.optimiser.precision:
            advantage, returns = (tensor.flatten() for tensor in self.estimate(rollout, inputs))
        returns = self.critic.standardise(returns, rows)
        advantage = (advantage - advantage[rows].mean()) / (advantage[rows].std() + 1e-20)
        grid = self._grid(rollout, rows)
        old, advantage = rollout.log_probability[grid], advantage[grid]
        if rollout.version < self.shared.counters.updates - 1:  # That count includes this update.
            today = self._log_probabilities(grid, played, percepts, samples)
            old, advantage = today, advantage * estimators.correction(today, old, MAX_CORRECTION)

        per_epoch = max(1, round(len(rows) / config.minibatch))
        batches = shuffled(grid, per_epoch, config.epochs, self.generator)
        # An encoder with weights is costly, so its stored output serves for the earlier updates.
        stored_until = len(batches) * (1 - config.encoder_epochs / config.epochs)
        weights = {
            "surrogate": 1,
            "value": config.value,
            "entropy": -entropy,
            "saturation": config.saturation,
        }
        for number, columns in enumerate(batches, 1):
            drawn = grid[:, columns]
            batch = drawn.flatten()
            with self.optimiser.precision:
                percept = self.recall(drawn, played, percepts, encode=number > stored_until)
                inputs = self.networks.inputs(percept)
                parameters = self.policy.decide(inputs)
                value = self.critic(inputs, percept.privileged)
            mask = None if played.mask is None else played.mask[batch]
            new, entropies = self.actions.measure(parameters, mask, samples[batch])
            log_ratio = new - old[:, columns].flatten()
            gain = advantage[:, columns].flatten()
            terms = {
                "surrogate": estimators.clipped_surrogate(log_ratio, gain, config.clip),
                "value": (value - returns[batch]).square(),
                "entropy": entropies,
                "saturation": self.actions.excess(parameters).square().sum(1),
            }
            means = estimators.means(terms, played.counted[batch])
            self.optimiser.step(means, weights, rate)
        divergence = estimators.divergence(log_ratio).mean().item()
        return {**means, "divergence": divergence, "rate": rate}

    def _grid(self, rollout: Rollout, rows: Tensor) -> Tensor:
        """What minibatches are columns of, [L, N]: `rows`, or sequences to train a memory on."""
        if not self.history:
            return rows[None]
        steps, lanes = rollout.experience.first.shape
        length = min(self.settings.recurrence, steps)
        every = torch.arange(steps * lanes, device=rows.device).reshape(steps, lanes)
        starts = (min(start, steps - length) for start in range(0, steps, length))
        return torch.cat([every[start : start + length] for start in starts], 1)

    @torch.no_grad()
    def _log_probabilities(
        self, grid: Tensor, played: Experience, percepts: Percept, samples: Tensor
    ) -> Tensor:
        """Of the `samples` at `grid`, as an update would compute them before its first step."""
        rows = grid.flatten()
        with self.optimiser.precision:
            percept = self.recall(grid, played, percepts, encode=self.recall.encoder_learns)
            if self.recall.encoder_learns:
                percepts.encoded[rows] = percept.encoded.float()
            parameters = self.policy.decide(self.networks.inputs(percept))
        mask = None if played.mask is None else played.mask[rows]
        return self.actions.measure(parameters, mask, samples[rows])[0].reshape(grid.shape)
