"""Every network of a run: the agent, and the parts that exist only to train it."""

from collections.abc import Collection
from typing import Self

from torch import Tensor, nn

from believer.envs.simulator import Simulator
from believer.train.agent.encoders import Encoder, Rectifier
from believer.train.agent.features import Features, fit_features
from believer.train.agent.network import AgentNetwork, Blueprint
from believer.train.config import settings
from believer.train.config.schema import Config
from believer.train.config.sizing import choose_sizes
from believer.train.data.experience import Experience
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
    def fitted_to(
        cls, simulator: Simulator, config: Config, sample: Experience, automatic: Collection[str]
    ) -> Self:
        """New networks, whose inputs and `automatic` settings suit `sample` [N]."""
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
        if automatic:
            frames = sample.map(lambda tensor: tensor.cpu())
            shown = seen(frames.observation)
            sizes = choose_sizes(shown, hidden(frames.state) if frames.state else shown[:, :0])
            config = settings.changed(config, {key: sizes[key] for key in automatic})
        networks = cls(blueprint, config).to(sample.first.device)
        for module in networks.modules():
            if isinstance(module, Features):
                fitted = seen if module is networks.agent.features else hidden
                module.load_state_dict(fitted.state_dict())
            elif isinstance(module, Encoder):
                reads_observation = module.features is networks.agent.features
                module.fit(sample.observation if reads_observation else sample.state)
        return networks
