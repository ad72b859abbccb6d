"""Every network of a run: the agent, and the parts that exist only to train it."""

from typing import Self

from torch import nn

from believer.envs.simulator import Simulator
from believer.train.config import Config
from believer.train.experience import Experience
from believer.train.networks.agent import Agent, Blueprint
from believer.train.networks.encoders import Encoder, Rectifier
from believer.train.networks.features import fit_features
from believer.train.networks.policy import Critic
from believer.train.networks.representation import Representation


class Model(nn.Module):
    def __init__(self, blueprint: Blueprint, config: Config) -> None:
        super().__init__()
        self.agent = agent = Agent(blueprint, config)
        sees_code = agent.believes and config.policy.critic_sees_code
        self.critic = Critic(agent.policy.size, agent.code_size * sees_code, config.policy)
        if agent.believes:
            self.representation = Representation(agent)
        for module in self.modules():
            if isinstance(module, Rectifier):
                module.negative_slope = config.leak

    @classmethod
    def fitted_to(cls, simulator: Simulator, config: Config, sample: Experience) -> Self:
        """New networks, whose inputs suit `sample` [N]."""
        interface, standardise = simulator.interface, config.inputs.standardise
        seen = fit_features(interface.observation, sample.observation, standardise)
        hidden = fit_features(simulator.state, sample.state, standardise)
        blueprint = Blueprint(
            **dict(interface),
            state=simulator.state,
            observation_features=seen.counts,
            state_features=hidden.counts,
            time_limit=simulator.time_limit,
        )
        model = cls(blueprint, config).to(sample.first.device)
        model.agent.features.load_state_dict(seen.state_dict())
        if model.agent.believes:
            model.representation.features.load_state_dict(hidden.state_dict())
        for module in model.modules():
            if isinstance(module, Encoder):
                reads_observation = module.features is model.agent.features
                module.fit(sample.observation if reads_observation else sample.state)
        return model
