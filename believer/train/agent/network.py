"""The one agent: remember, believe, act. Training calls the parts; export traces them in a row."""

import torch
from torch import Tensor, nn

from believer.spec import Field, Interface
from believer.train.agent.actions import make_actions
from believer.train.agent.belief import (
    CodeBelief,
    DeepSet,
    Moments,
    SetEncoding,
    Summary,
    Unchanged,
)
from believer.train.agent.custom import CustomEncoder
from believer.train.agent.encoders import Encoder
from believer.train.agent.features import FeatureCounts, Features
from believer.train.agent.memory.history import make_history
from believer.train.agent.policy import Policy
from believer.train.agent.sequential_vae import SequentialVAE
from believer.train.agent.vae import VAE, make_vae
from believer.train.config.schema import Config
from believer.train.methods import METHODS


class Blueprint(Interface):
    """With a config, all that it takes to rebuild a run's networks without its environment."""

    state: tuple[Field, ...]
    observation_features: FeatureCounts
    state_features: FeatureCounts
    time_limit: int | None


class AgentNetwork(nn.Module):
    """Memory is [B, memory_size]: the history model's, then the episode's step count."""

    def __init__(self, blueprint: Blueprint, config: Config) -> None:
        super().__init__()
        self.blueprint, self.config = blueprint, config
        self.features = Features(blueprint.observation, blueprint.observation_features)
        self.actions = make_actions(
            blueprint.action, config.inputs.one_hot_actions, config.policy.joint_actions
        )
        method = METHODS[config.method]
        self.history = make_history(
            method.memory, self.make_encoder, self.actions.feature_size, config.belief
        )
        self.code_size = 0  # Of the belief, if it has one.
        self.inference, reader = self._make_inference(method.actor_sees, self.history.context_size)
        self.memory_size = self.history.memory_size + 1
        self.noise_size = self.actions.noise_size + self.inference.noise_size
        encoder = self.make_encoder(config.policy.image_size)
        outputs = self.actions.parameter_size
        self.policy = Policy(encoder, encoder.size, reader, outputs, config.policy)
        self.tick = 1 / blueprint.time_limit if config.clock and blueprint.time_limit else 0.0

    def _make_inference(
        self, actor_sees: str, context: int
    ) -> tuple[VAE | SequentialVAE | Unchanged, SetEncoding]:
        """What stands between the history's context and the policy, and how the policy reads it."""
        config, code = self.config, self.config.representation
        if actor_sees == "memory":
            return Unchanged(), Summary(context)
        if actor_sees == "latent":
            sizes = (context, self.features.size, self.actions.feature_size)
            return SequentialVAE(*sizes, config.belief), Summary(config.belief.latent_size)
        learned = code.code_size + code.detail_size
        size = self.code_size = learned if code.learn else self.blueprint.state_features.size
        vae, layers = make_vae(context, size, config.belief), config.policy.set_layers
        return vae, DeepSet(size, layers) if layers else Moments(size)

    @property
    def returns_train_memory(self) -> bool:
        return isinstance(self.inference, Unchanged) and self.history.memory_size > 0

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
        action = self.actions.features(previous_action)
        context, state = self.history(observation, action, first, memory[:, :-1])
        return context, torch.cat([state, steps], 1)

    def believe(self, context: Tensor, noise: Tensor) -> CodeBelief:
        return self.inference(context, noise[:, self.actions.noise_size :])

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
        belief: CodeBelief,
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
        if self.code_size:
            outputs["belief_mean"], outputs["belief_spread"] = belief.moments()
        return outputs
