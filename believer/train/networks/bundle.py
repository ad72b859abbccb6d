"""Every network of a run: the agent, and the parts that exist only to train it."""

from typing import Self

from torch import Tensor, nn

from believer.envs.simulator import Simulator
from believer.train.agent.encoders import Encoder, Rectifier
from believer.train.agent.features import FeatureCounts, Features
from believer.train.agent.network import AgentNetwork, Blueprint
from believer.train.agent.sequential_vae import SequentialVAE
from believer.train.config.schema import Config
from believer.train.data.experience import Experience
from believer.train.data.rollout import Percept
from believer.train.data.survey import Survey
from believer.train.methods import METHODS
from believer.train.networks.action_critic import ActionCritic
from believer.train.networks.critic import Critic
from believer.train.networks.representation import Representation


class Networks(nn.Module):
    def __init__(self, blueprint: Blueprint, config: Config) -> None:
        super().__init__()
        self.config = config
        self.agent = agent = AgentNetwork(blueprint, config)
        sees, read_state = METHODS[config.method].critic_sees, None
        if "state" in sees:
            features = Features(blueprint.state, blueprint.state_features)
            read_state = Encoder(features, config.inputs, config.policy.image_size)
        inputs = agent.policy.size * ("history" in sees)
        code = agent.code_size * ("code" in sees and config.policy.critic_sees_code)
        self.critic: Critic | ActionCritic = (
            Critic(inputs, code, read_state, config.policy)
            if config.algorithm == "ppo"
            else ActionCritic(inputs, code, read_state, agent.actions, config.policy)
        )
        if agent.code_size:
            self.representation = Representation(agent)
        for module in self.modules():
            if isinstance(module, Rectifier):
                module.negative_slope = config.leak

    def weights(self) -> list[Tensor]:
        """All that a copy needs in order to play as these networks do."""
        return [*self.parameters(), *self.buffers()]

    def inputs(self, percept: Percept) -> Tensor:
        """What the actor and the critic both read."""
        return self.agent.policy(percept.encoded, percept.belief, percept.clock, percept.beside)

    def perceive(
        self,
        observation: list[Tensor],
        state: list[Tensor],
        noise: Tensor,
        previous_action: Tensor,
        first: Tensor,
        memory: Tensor,
        oracle: Tensor | None = None,
    ) -> tuple[Percept, Tensor]:
        """The percepts [N] and the next memory, for a step (`first` [B]) or a sequence ([T, B])."""
        agent, critic = self.agent, self.critic
        context, next_memory = agent.remember(observation, previous_action, first, memory)
        belief, beside = agent.believe(context, noise), agent.beside(context)
        privileged = context[:, :0]
        if agent.code_size:
            code = self.representation.code(state)
            privileged = code[:, : critic.privileged]
            if oracle is not None:
                belief, beside = belief.reveal(code, oracle), agent.reveal(beside, state, oracle)
        if critic.read_state:
            privileged = critic.read_state(state)
        steps, rerun = next_memory, agent.trained_by_returns
        own = memory[:, -1 - rerun.memory_size : -1] if rerun else None
        if first.ndim == 2:
            steps = agent.count_steps(first, memory).flatten(0, 1)
            own = None if own is None else own.repeat(len(first), 1)  # Only the first is read.
        encoded, packed = agent.policy.encoder(observation), agent.policy.set.pack(belief)
        return Percept(encoded, packed, agent.clock(steps), beside, privileged, own), next_memory

    @classmethod
    def fitted_to(
        cls, simulator: Simulator, config: Config, sample: Experience, survey: Survey | None = None
    ) -> Self:
        """New networks, whose inputs suit `sample` [N]. Its `survey` is made if none is given."""
        survey = survey or Survey.of(simulator, config, sample)
        seen, hidden, read = survey.observation, survey.state, survey.worth_reading
        scalars = int((read < hidden.counts.scalars).sum())
        blueprint = Blueprint(
            **dict(simulator.interface),
            state=simulator.state,
            observation_features=seen.counts,
            state_features=hidden.counts,
            hidden_features=FeatureCounts(scalars=scalars, indicators=len(read) - scalars),
            time_limit=simulator.time_limit,
        )
        networks = cls(blueprint, config).to(sample.first.device)
        for module in networks.modules():
            if isinstance(module, Features):
                fitted = seen if module is networks.agent.features else hidden
                module.load_state_dict(fitted.state_dict())
            elif isinstance(module, Encoder):
                reads_observation = module.features is networks.agent.features
                module.fit(sample.observation if reads_observation else sample.state)
        if estimator := networks.agent.estimator:
            estimator.read[:], estimator.hidden[:] = read, ~survey.copies
            estimator.source[:], estimator.lines[:, survey.copies] = (
                survey.source,
                survey.lines.to(estimator.lines),
            )
            estimator.start_from_prior()
        if networks.agent.code_size:
            networks.representation.start_from(sample.reward, survey.copies)
        if foresight := networks.agent.foresight:
            foresight.follow(sample.reward, 1)
        if isinstance(networks.agent.inference, SequentialVAE):
            networks.agent.inference.reward_std.fill_(sample.reward.std().item() or 1)
        return networks
