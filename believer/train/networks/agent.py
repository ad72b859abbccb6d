"""The one agent: remember, believe, act. Training calls the parts; export traces them in a row."""

import torch
from torch import Tensor, nn

from believer.spec import Field, Interface
from believer.train.config import Config
from believer.train.methods import METHODS
from believer.train.networks.actions import make_actions
from believer.train.networks.custom import CustomEncoder
from believer.train.networks.encoders import Encoder
from believer.train.networks.features import FeatureCounts, Features
from believer.train.networks.history import HISTORIES
from believer.train.networks.policy import DeepSet, Moments, Policy, SetEncoding, Summary
from believer.train.networks.prediction import SequentialVAE
from believer.train.networks.vae import Belief, make_vae


class Blueprint(Interface):
    """With a config, all that it takes to rebuild a run's networks without its environment."""

    state: tuple[Field, ...]
    observation_features: FeatureCounts
    state_features: FeatureCounts
    time_limit: int | None


class Agent(nn.Module):
    """Memory is [B, memory_size]: the history model's, then the episode's step count."""

    def __init__(self, blueprint: Blueprint, config: Config) -> None:
        super().__init__()
        self.blueprint, self.config = blueprint, config
        self.features = Features(blueprint.observation, blueprint.observation_features)
        self.actions = make_actions(blueprint.action, one_hot=config.inputs.standardise)
        self.method = METHODS[config.method]
        self.believes = self.method.learns_from == "states"
        self.returns_train_memory = bool(self.method.memory) and not self.method.pretrains
        self.memory_size, self.noise_size, self.code_size = 1, self.actions.noise_size, 0
        if self.method.memory:
            encoder = self.make_encoder(config.belief.image_size)
            sizes = (encoder.size, self.actions.feature_size)
            self.history = HISTORIES[self.method.memory](encoder, *sizes, config.belief)
            self.memory_size += self.history.memory_size
        reader = self._add_head(self.history.context.size if self.method.memory else 0)
        encoder = self.make_encoder(config.policy.image_size)
        outputs = self.actions.parameter_size
        self.policy = Policy(encoder, encoder.size, reader, outputs, config.policy)
        self.tick = 1 / blueprint.time_limit if config.clock and blueprint.time_limit else 0.0

    def _add_head(self, context: int) -> SetEncoding:
        """Add what stands between the history's context and the policy, and say how it is read."""
        config, code = self.config, self.config.representation
        if self.method.learns_from == "observations":
            sizes = (context, self.features.size, self.actions.feature_size)
            self.latent = SequentialVAE(*sizes, config.belief)
            return Summary(config.belief.latent_size)
        if not self.believes:
            return Summary(context)
        learned = code.code_size + code.detail_size
        self.code_size = learned if code.learn else self.blueprint.state_features.size
        self.vae = make_vae(context, self.code_size, config.belief)
        self.noise_size += self.vae.noise_size
        layers = config.policy.set_layers
        return DeepSet(self.code_size, layers) if layers else Moments(self.code_size)

    def make_encoder(self, image_size: int) -> Encoder | CustomEncoder:
        """A new observation encoder. Each phase trains its own."""
        if self.config.encoder:
            return CustomEncoder(self.config.encoder, self.blueprint.observation)
        return Encoder(self.features, self.config.inputs, image_size)

    def remember(
        self, observation: list[Tensor], previous_action: Tensor, first: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The history's context [B, C], and the next memory."""
        steps = (memory[:, -1:] + 1).masked_fill(first[:, None], 0)
        if not self.method.memory:
            return steps[:, :0], steps
        action = self.actions.features(previous_action)
        context, state = self.history(observation, action, first, memory[:, :-1])
        return context, torch.cat([state, steps], 1)

    def believe(self, context: Tensor, noise: Tensor) -> Belief:
        if self.believes:
            return self.vae(context, noise[:, self.actions.noise_size :])
        return Belief.certain(self.latent(context) if self.method.pretrains else context)

    def clock(self, memory: Tensor) -> Tensor:
        """The share of the time limit that has passed, [B, 1]. Zero for an agent with no clock."""
        return (memory[:, -1:] * self.tick).clamp(max=1)

    def choose(self, inputs: Tensor, noise: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The action distribution's parameters, and a sample of it."""
        parameters = self.policy.actor(inputs)
        return parameters, self.actions.sample(
            parameters, mask, noise[:, : self.actions.noise_size]
        )

    def act(
        self,
        observation: list[Tensor],
        belief: Belief,
        clock: Tensor,
        noise: Tensor,
        mask: Tensor | None,
    ) -> Tensor:
        """An action as the environment takes it. History arrives only through `belief`."""
        inputs = self.policy(self.policy.encoder(observation), self.policy.set.pack(belief), clock)
        return self.actions.to_environment(self.choose(inputs, noise, mask)[1])

    def forward(
        self,
        observation: list[Tensor],
        previous_action: Tensor,
        first: Tensor,
        memory: Tensor,
        noise: Tensor,
        mask: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """One deployed step, with the inputs and outputs that believer.spec describes."""
        context, memory = self.remember(observation, previous_action, first, memory)
        belief = self.believe(context, noise)
        action = self.act(observation, belief, self.clock(memory), noise, mask)
        outputs = {"action": action, "next_memory": memory}
        if self.believes:
            outputs["belief_mean"], outputs["belief_spread"] = belief.moments()
        return outputs
