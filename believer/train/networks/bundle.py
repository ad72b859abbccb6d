"""Every network of a run: the agent, and the parts that exist only to train it."""

from typing import Self

from torch import Tensor, nn

from believer.envs.simulator import Simulator
from believer.train.agent.encoders import Encoder, Rectifier
from believer.train.agent.features import FeatureCounts, Features
from believer.train.agent.network import AgentNetwork, Blueprint
from believer.train.config.schema import Config
from believer.train.data.experience import Experience
from believer.train.data.survey import Survey
from believer.train.methods import METHODS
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
        self.critic = Critic(inputs, code, read_state, config.policy)
        if agent.code_size:
            self.representation = Representation(agent)
        for module in self.modules():
            if isinstance(module, Rectifier):
                module.negative_slope = config.leak

    def weights(self) -> list[Tensor]:
        """All that a copy needs in order to play as these networks do."""
        return [*self.parameters(), *self.buffers()]

    @classmethod
    def fitted_to(cls, simulator: Simulator, config: Config, sample: Experience) -> Self:
        """New networks, whose inputs suit `sample` [N]."""
        survey = Survey.of(simulator, config, sample)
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
        return networks
