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
from believer.train.agent.estimator import StateEstimator
from believer.train.agent.features import LIMIT, FeatureCounts, FeatureLayout, Features
from believer.train.agent.foresight import Foresight
from believer.train.agent.memory.history import History, NoHistory, make_history
from believer.train.agent.policy import Policy
from believer.train.agent.sequential_vae import SequentialVAE
from believer.train.agent.vae import VAE, make_vae
from believer.train.config.schema import Config
from believer.train.methods import METHODS


class Blueprint(Interface):
    """With a config, all that it takes to rebuild a run's networks without its environment."""

    state: tuple[Field, ...]
    observation_features: FeatureLayout
    state_features: FeatureLayout
    hidden_features: FeatureCounts = FeatureCounts(
        scalars=0, indicators=0
    )  # That the policy reads.
    time_limit: int | None


class AgentNetwork(nn.Module):
    """Memory is [B, memory_size]: the history model's, the policy's own, and the step count."""

    def __init__(self, blueprint: Blueprint, config: Config) -> None:
        super().__init__()
        self.blueprint, self.config = blueprint, config
        self.features = Features(blueprint.observation, blueprint.observation_features)
        one_hot, no_bound = config.inputs.one_hot_actions, config.inputs.no_bound
        self.actions = make_actions(
            blueprint.action, one_hot, config.policy.joint_actions, no_bound
        )
        self.action_gains = nn.Buffer(self._action_gains(), persistent=False)
        method = METHODS[config.method]
        self.history = make_history(
            method.memory, self.make_encoder, self.actions.feature_size, config.belief
        )
        self.code_size = 0  # Of the belief, if it has one.
        self.inference, reader = self._make_inference(method.actor_sees, self.history.context_size)
        self.estimator, self.foresight, self.own_history = self._make_beside(method.actor_sees)
        self.memory_size = self.history.memory_size + self.own_history.memory_size + 1
        self.noise_size = self.actions.noise_size + self.inference.noise_size
        heads = (head.size for head in (self.foresight, self.estimator) if head)
        self.beside_size = sum(heads) + self.own_history.context_size
        encoder, foresees = self.make_encoder(config.policy.image_size), self.foresight is not None
        self.policy = Policy(
            encoder, reader, self.beside_size, self.actions, foresees, config.policy
        )
        self.tick = 1 / blueprint.time_limit if config.clock and blueprint.time_limit else 0.0

    def _action_gains(self) -> Tensor:
        """A choice that is made once in n times tends to √n, which is its standard unit."""
        actions, inputs = self.actions, self.config.inputs
        if not (inputs.one_hot_actions and inputs.many_choices):
            return torch.ones(actions.feature_size)
        even, noise = torch.zeros(1, actions.parameter_size), torch.zeros(1, actions.noise_size)
        chances = actions.relaxed(even, None, noise).detach()[0]
        choices = (1 / chances).round().masked_fill(torch.tensor(actions.continuous()), 0)
        return (1 + (choices - inputs.many_choices).relu()).sqrt().clamp(max=LIMIT)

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

    def _make_beside(
        self, actor_sees: str
    ) -> tuple[StateEstimator | None, Foresight | None, History | NoHistory]:
        """What a policy on a belief reads beside the belief over the code."""
        if actor_sees != "belief":
            return None, None, NoHistory()
        config, blueprint, context = self.config, self.blueprint, self.history.context_size
        estimator = foresight = None
        if config.belief.state and blueprint.state_features.size:
            features = Features(blueprint.state, blueprint.state_features)
            estimator = StateEstimator(context, features, blueprint.hidden_features)
        if (
            config.belief.foresight
            and blueprint.action.kind != "box"
            and config.inputs.one_hot_actions
        ):
            foresight = Foresight(context, self.actions.feature_size)
        kind = "gru" if config.policy.own_memory else "none"
        plain = config.belief.model_copy(update={"attention": 0})
        return (
            estimator,
            foresight,
            make_history(kind, self.make_encoder, self.actions.feature_size, plain),
        )

    @property
    def trained_by_returns(self) -> History | None:
        """The history model that returns train, if there is one. Its memory comes last."""
        history = self.history if isinstance(self.inference, Unchanged) else self.own_history
        return history if isinstance(history, History) else None

    def make_encoder(self, image_size: int) -> Encoder | CustomEncoder:
        """A new observation encoder. Each phase trains its own."""
        if self.config.encoder:
            return CustomEncoder(self.config.encoder, self.blueprint.observation)
        return Encoder(self.features, self.config.inputs, image_size)

    def past(self, previous_action: Tensor) -> Tensor:
        """The action as a history model reads it. One among many would otherwise be too faint."""
        return self.actions.features(previous_action) * self.action_gains

    def remember(
        self, observation: list[Tensor], previous_action: Tensor, first: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The history's context and the next memory, for a step or a sequence as in History."""
        steps = self.count_steps(first, memory)
        steps = steps[-1] if first.ndim == 2 else steps
        action = self.past(previous_action)
        parts = memory[:, :-1].split([self.history.memory_size, self.own_history.memory_size], 1)
        context, kept = self.history(observation, action, first, parts[0])
        if not self.own_history.memory_size:
            return context, torch.cat([kept, steps], 1)
        own_context, own_kept = self.own_history(observation, action, first, parts[1])
        return torch.cat([context, own_context], 1), torch.cat([kept, own_kept, steps], 1)

    @staticmethod
    def count_steps(first: Tensor, memory: Tensor) -> Tensor:
        """Since each episode began: [B, 1] where `first` is [B], and [T, B, 1] for [T, B]."""
        if first.ndim == 1:
            return (memory[:, -1:] + 1).masked_fill(first[:, None], 0)
        time = torch.arange(len(first), device=first.device)[:, None]
        began = torch.where(first, time, -1 - memory[:, -1]).cummax(0).values
        return (time - began)[..., None]

    def believe(self, context: Tensor, noise: Tensor) -> CodeBelief:
        context = context[:, : self.history.context_size]
        return self.inference(context, noise[:, self.actions.noise_size :])

    def beside(self, context: Tensor) -> Tensor:
        """The foresight, the state's estimate and the policy's own context, [B, beside_size]."""
        context, own = context.split([self.history.context_size, self.own_history.context_size], 1)
        parts = [head(context) for head in (self.foresight, self.estimator) if head and head.size]
        return torch.cat([*parts, own], 1) if parts else own

    def split_beside(self, beside: Tensor) -> tuple[Tensor, ...]:
        sizes = [head.size if head else 0 for head in (self.foresight, self.estimator)]
        return beside.split([*sizes, self.own_history.context_size], 1)

    def reveal(self, beside: Tensor, state: list[Tensor], lanes: Tensor) -> Tensor:
        """`beside`, with the true state for an estimate in the chosen `lanes` [B]."""
        if not self.estimator:
            return beside
        before, estimate, after = self.split_beside(beside)
        known = torch.where(lanes[:, None], self.estimator.certain(state), estimate)
        return torch.cat([before, known, after], 1)

    def clock(self, memory: Tensor) -> Tensor:
        """The share of the time limit that has passed, [B, 1]. Zero for an agent with no clock."""
        return (memory[:, -1:] * self.tick).clamp(max=1)

    def choose(self, inputs: Tensor, noise: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The action distribution's parameters, and a sample of it."""
        parameters = self.policy.decide(inputs)
        return parameters, self.actions.sample(
            parameters, mask, noise[:, : self.actions.noise_size]
        )

    def act(
        self,
        observation: list[Tensor],
        belief: CodeBelief,
        beside: Tensor,
        clock: Tensor,
        noise: Tensor,
        mask: Tensor | None,
    ) -> Tensor:
        """An action as the environment takes it. History arrives in `belief` and `beside`."""
        policy = self.policy
        inputs = policy(policy.encoder(observation), policy.set.pack(belief), clock, beside)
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
        """One deployed step, named as in believer.spec, and the history's `context`."""
        context, memory = self.remember(observation, previous_action, first, memory)
        belief = self.believe(context, noise)
        action = self.act(
            observation, belief, self.beside(context), self.clock(memory), noise, mask
        )
        outputs = {"action": action, "next_memory": memory, "context": context}
        if self.code_size:
            outputs["belief_mean"], outputs["belief_spread"] = belief.moments()
        return outputs
