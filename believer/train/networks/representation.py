"""The state encoder φ, and the models that teach it what is hidden and matters."""

import torch
from torch import Tensor, nn

from believer.train import losses
from believer.train.experience import Transitions
from believer.train.networks.agent import Agent
from believer.train.networks.encoders import MLP, Encoder
from believer.train.networks.features import Features

MIN_EVIDENCE = 8  # Frames in which two features must vary together to count as the same.


class Representation(nn.Module):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        config, size = agent.config.representation, agent.code_size
        self.features = Features(agent.blueprint.state, agent.blueprint.state_features)
        self.read_state = Encoder(self.features, agent.config.inputs, config.image_size)
        self.read_observation = agent.make_encoder(config.image_size)
        self.hidden = nn.Buffer(torch.ones(self.read_state.size))  # 0 for an observed feature.
        self.state_encoder = MLP(self.read_state.size, config.layers, 2 * size)
        self.observation_trunk = MLP(self.read_observation.size + 1, config.layers)
        self.observation_encoder = MLP(self.observation_trunk.size, (), 2 * size)
        width = self.observation_trunk.size
        self.sizes = [1, size, size]
        inputs = 2 * size + agent.actions.feature_size
        self.dynamics = MLP(inputs, (width, width), sum(self.sizes), gain=0.1)
        self.decoder = MLP(2 * size, (width,), max(self.features.size, 1), gain=0.1)
        self.reward_mean = nn.Buffer(torch.zeros(()))
        self.reward_variance = nn.Buffer(torch.ones(()))

    def code(self, state: list[Tensor]) -> Tensor:
        """φ(s), [B, D]: the mean of the state's encoding."""
        return self.state_encoder(self.read_state(state) * self.hidden).chunk(2, 1)[0]

    def _observe(self, observation: list[Tensor]) -> Tensor:
        encoded = self.read_observation(observation)
        padded = torch.nn.functional.pad(encoded, (0, 1))
        return self.observation_encoder(self.observation_trunk(padded))

    def losses(
        self, batch: Transitions, action: Tensor, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Per-transition losses, each [B]. `action` holds the actions' features."""
        hidden = self.read_state(batch.state) * self.hidden
        code, _, kl = losses.bottleneck(self.state_encoder(hidden), generator)
        seen, _, _ = losses.bottleneck(self._observe(batch.observation), generator)
        with torch.no_grad():
            goes_on = ~batch.terminated[:, None]
            next_code = self.code(batch.next_state) * goes_on
            next_seen = self._observe(batch.next_observation).chunk(2, 1)[0] * goes_on
            next_seen = next_seen / next_seen.square().mean().sqrt().clamp_min(1)
        reward_std = self.reward_variance.sqrt().maximum(1e-3 * self.reward_mean.abs())
        reward = ((batch.reward - self.reward_mean) / (reward_std + 1e-20)).clamp(-30, 30)
        predicted = self.dynamics(torch.cat([code, seen, action], 1)).split(self.sizes, 1)
        flat = self.features.size
        rebuilt = self.decoder(torch.cat([code, seen], 1))[:, :flat] * self.hidden[:flat]
        return {
            "kl": kl,
            "reward": (predicted[0][:, 0] - reward).square(),
            "next_state": (predicted[1] - next_code).square().sum(1) * batch.has_next,
            "next_observation": (predicted[2] - next_seen).square().sum(1) * batch.has_next,
            "reconstruction": (rebuilt - hidden[:, :flat]).square().sum(1),
        }

    @torch.no_grad()
    def find_observed(self, state: list[Tensor], shown: Tensor) -> tuple[Tensor, Tensor]:
        """Compare the state's features with the observation's, `shown` [N, F].

        Returns which are copies of an observed feature, and which varied enough to tell.
        """
        features = self.features(state)
        varied = (features != features.median(0).values).sum(0) >= MIN_EVIDENCE
        if not shown.shape[1]:
            return torch.zeros_like(varied), varied
        first, second = (
            nn.functional.normalize((part - part.mean(0)).double(), dim=0)
            for part in (features, shown)
        )
        return varied & ((first.T @ second).abs().amax(1) > 1 - 1e-7), varied
