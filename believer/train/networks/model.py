"""Every network of a run: the agent, and the parts that exist only to train it."""

from typing import Self

from torch import nn

from believer.envs.simulator import Simulator
from believer.train.config import Config
from believer.train.experience import Experience
from believer.train.networks.agent import Agent, Blueprint
from believer.train.networks.encoders import Encoder, Rectifier
from believer.train.networks.features import Features, fit_features
from believer.train.networks.policy import Critic
from believer.train.networks.representation import Representation
from believer.train.sizing import with_sizes


class Model(nn.Module):
    def __init__(self, blueprint: Blueprint, config: Config) -> None:
        super().__init__()
        self.agent = agent = Agent(blueprint, config)
        method, read_state = agent.method, None
        if method.critic_sees == "state":
            features = Features(blueprint.state, blueprint.state_features)
            read_state = Encoder(features, config.inputs, config.policy.image_size)
        inputs = agent.policy.size * method.critic_sees_history
        code = agent.code_size * (method.critic_sees == "code" and config.policy.critic_sees_code)
        self.critic = Critic(inputs, code, read_state, config.policy)
        if agent.believes:
            self.representation = Representation(agent)
        for module in self.modules():
            if isinstance(module, Rectifier):
                module.negative_slope = config.leak

    @classmethod
    def fitted_to(cls, simulator: Simulator, config: Config, sample: Experience) -> Self:
        """New networks, whose inputs and sizes suit `sample` [N]."""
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
        if config.automatic:
            frames = sample.map(lambda tensor: tensor.cpu())
            shown = seen(frames.observation)
            config = with_sizes(
                config, shown, hidden(frames.state) if frames.state else shown[:, :0]
            )
        model = cls(blueprint, config).to(sample.first.device)
        for module in model.modules():
            if isinstance(module, Features):
                fitted = seen if module is model.agent.features else hidden
                module.load_state_dict(fitted.state_dict())
            elif isinstance(module, Encoder):
                reads_observation = module.features is model.agent.features
                module.fit(sample.observation if reads_observation else sample.state)
        return model
