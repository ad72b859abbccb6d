"""The state encoder φ, and the models that teach it what is hidden and matters."""

import torch
from torch import Tensor, nn

from believer.train.agent import losses
from believer.train.agent.encoders import MLP, Encoder
from believer.train.agent.features import Features
from believer.train.agent.network import AgentNetwork
from believer.train.data.replay import Transitions


class Representation(nn.Module):
    """The code has two parts, both under the information bottleneck.

    The *relevant* part is the paper's: with the observation's encoding, it predicts the reward and
    the next encodings. Where rewards are rare that is too little to learn from, so the *detail*
    rebuilds what the observation leaves out of the state. It is linear in the state's features,
    which makes a belief's mean linear in their probabilities, and so easy to learn and to act on.
    """

    def __init__(self, agent: AgentNetwork) -> None:
        super().__init__()
        config = agent.config.representation
        size, seen = config.code_size, max(config.code_size, config.detail_size)
        self.config = config
        blueprint, estimator = agent.blueprint, agent.estimator
        self.features = (
            estimator.features if estimator else Features(blueprint.state, blueprint.state_features)
        )
        self.read_state = Encoder(self.features, agent.config.inputs, config.image_size)
        self.read_observation = agent.make_encoder(config.image_size)
        self.hidden = nn.Buffer(torch.ones(self.read_state.size))  # 0 for an observed feature.
        self.state_encoder = MLP(self.read_state.size, config.layers, 2 * size)
        self.detail_encoder = MLP(self.read_state.size, (), config.detail_size, gain=0.3)
        self.detail_spread = nn.Parameter(torch.zeros(config.detail_size))
        self.observation_encoder = MLP(self.read_observation.size, config.layers, 2 * seen)
        self.sizes = [1, size, seen]
        inputs = size + seen + agent.actions.feature_size
        self.dynamics = MLP(inputs, config.layers, sum(self.sizes), gain=0.1)
        rebuilt = self.features.size if config.detail_size else 0
        self.from_detail = MLP(config.detail_size, (), rebuilt, gain=0.3)
        self.from_observation = MLP(seen, config.layers[-1:], rebuilt, gain=0.1)
        self.reward_mean = nn.Buffer(torch.zeros(()))
        self.reward_variance = nn.Buffer(torch.ones(()))

    def start_from(self, rewards: Tensor, copies: Tensor) -> None:
        """`copies` are the state's features that the observation shows."""
        self.follow_rewards(rewards, 1.0)
        if self.config.hide_observed and self.config.sees_observation:
            self.hidden[: len(copies)] = ~copies

    def follow_rewards(self, rewards: Tensor, rate: float) -> None:
        if self.config.standardise_rewards:
            self.reward_mean.lerp_(rewards.mean(), rate)
            self.reward_variance.lerp_(rewards.var(correction=0), rate)

    def read_hidden(self, state: list[Tensor]) -> Tensor:
        return self.read_state(state) * self.hidden

    def code(self, state: list[Tensor]) -> Tensor:
        """φ(s), [B, D]: the mean of the state's encoding."""
        if not self.config.learn:
            return self.features(state)
        hidden = self.read_hidden(state)
        relevant, _ = self.state_encoder(hidden).chunk(2, 1)
        return torch.cat([relevant, self.detail_encoder(hidden)], 1)

    def _observe(self, observation: list[Tensor]) -> Tensor:
        encoded = self.observation_encoder(self.read_observation(observation))
        return encoded * self.config.sees_observation

    def losses(
        self, batch: Transitions, action: Tensor, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Per-transition losses, each [B]. `action` holds the actions' features."""
        hidden = self.read_hidden(batch.state)
        relevant, relevant_kl = losses.bottleneck(self.state_encoder(hidden), generator)
        spread = self.detail_spread.expand(len(hidden), -1)
        detail = torch.cat([self.detail_encoder(hidden), spread], 1)
        detail, detail_kl = losses.bottleneck(detail, generator)
        seen, _ = losses.bottleneck(self._observe(batch.observation), generator)
        with torch.no_grad():
            goes_on = ~batch.terminated[:, None]
            next_code = self.code(batch.next_state)[:, : relevant.shape[1]] * goes_on
            next_seen = self._observe(batch.next_observation).chunk(2, 1)[0] * goes_on
            # No bottleneck holds the observation's encoding to a scale.
            next_seen = next_seen / next_seen.square().mean().sqrt().clamp_min(1)
        reward_std = self.reward_variance.sqrt().maximum(1e-3 * self.reward_mean.abs())
        reward = ((batch.reward - self.reward_mean) / (reward_std + 1e-20)).clamp(-30, 30)
        predicted = self.dynamics(torch.cat([relevant, seen, action], 1)).split(self.sizes, 1)
        rebuilt = self.from_detail(detail) + self.from_observation(seen)
        flat = rebuilt.shape[1]
        return {
            "kl": relevant_kl + detail_kl,
            "reward": (predicted[0][:, 0] - reward).square(),
            "next_state": (predicted[1] - next_code).square().sum(1) * batch.has_next,
            "next_observation": (predicted[2] - next_seen).square().sum(1) * batch.has_next,
            "reconstruction": (rebuilt * self.hidden[:flat] - hidden[:, :flat]).square().sum(1),
        }
