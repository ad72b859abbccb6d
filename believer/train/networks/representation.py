"""The state encoder φ, and the models that teach it what is hidden and matters."""

import torch
from torch import Tensor, nn

from believer.train import losses
from believer.train.experience import Transitions
from believer.train.networks.agent import Agent
from believer.train.networks.encoders import MLP, Encoder
from believer.train.networks.features import Features


class Representation(nn.Module):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        config = agent.config.representation
        self.parts = [config.code_size, config.detail_size]
        size, seen = agent.code_size, max(self.parts)
        self.features = Features(agent.blueprint.state, agent.blueprint.state_features)
        self.read_state = Encoder(self.features, agent.config.inputs, config.image_size)
        self.read_observation = agent.make_encoder(config.image_size)
        self.hidden = nn.Buffer(torch.ones(self.read_state.size))  # 0 for an observed feature.
        self.state_encoder = MLP(self.read_state.size, config.layers, 2 * size)
        self.observation_trunk = MLP(self.read_observation.size + 1, config.layers)
        self.observation_encoder = MLP(self.observation_trunk.size, (), 2 * seen)
        width = self.observation_trunk.size
        self.sizes = [1, config.code_size, seen]
        inputs = config.code_size + seen + agent.actions.feature_size
        self.dynamics = MLP(inputs, (width, width), sum(self.sizes), gain=0.1)
        self.decoder = MLP(size + seen, (width,), max(self.features.size, 1), gain=0.1)
        self.reward_mean = nn.Buffer(torch.zeros(()))
        self.reward_variance = nn.Buffer(torch.ones(()))

    def read_hidden(self, state: list[Tensor]) -> Tensor:
        return self.read_state(state) * self.hidden

    def code(self, state: list[Tensor]) -> Tensor:
        """φ(s), [B, D]: the mean of the state's encoding."""
        return self.state_encoder(self.read_hidden(state)).chunk(2, 1)[0]

    def _observe(self, observation: list[Tensor]) -> Tensor:
        encoded = self.read_observation(observation)
        padded = torch.nn.functional.pad(encoded, (0, 1))
        return self.observation_encoder(self.observation_trunk(padded))

    def losses(
        self, batch: Transitions, action: Tensor, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Per-transition losses, each [B]. `action` holds the actions' features."""
        hidden = self.read_hidden(batch.state)
        code, _, kl = losses.bottleneck(self.state_encoder(hidden), generator)
        seen, _, _ = losses.bottleneck(self._observe(batch.observation), generator)
        with torch.no_grad():
            goes_on = ~batch.terminated[:, None]
            next_code = self.code(batch.next_state).split(self.parts, 1)[0] * goes_on
            next_seen = self._observe(batch.next_observation).chunk(2, 1)[0] * goes_on
            next_seen = next_seen / next_seen.square().mean().sqrt().clamp_min(1)
        reward_std = self.reward_variance.sqrt().maximum(1e-3 * self.reward_mean.abs())
        reward = ((batch.reward - self.reward_mean) / (reward_std + 1e-20)).clamp(-30, 30)
        relevant, detail = code.split(self.parts, 1)
        predicted = self.dynamics(torch.cat([relevant, seen, action], 1)).split(self.sizes, 1)
        flat = self.features.size
        # Reconstruction wants every hidden detail, so it may read the relevant part but not shape it.
        rebuilt = self.decoder(torch.cat([relevant.detach(), detail, seen], 1))
        rebuilt = rebuilt[:, :flat] * self.hidden[:flat]
        return {
            "kl": kl,
            "reward": (predicted[0][:, 0] - reward).square(),
            "next_state": (predicted[1] - next_code).square().sum(1) * batch.has_next,
            "next_observation": (predicted[2] - next_seen).square().sum(1) * batch.has_next,
            "reconstruction": (rebuilt - hidden[:, :flat]).square().sum(1),
        }
