"""A checkpoint: the networks, and all else that a run needs in order to go on."""

from dataclasses import dataclass

from pydantic import BaseModel
from torch import Tensor

from believer.envs.simulator import Simulator
from believer.errors import BelieverError
from believer.train.agent.network import Blueprint
from believer.train.config.schema import Config
from believer.train.data.records import under_prefix, with_prefix
from believer.train.networks.bundle import Networks
from believer.train.run.budget import Counters
from believer.train.run.repairs import Repairs
from believer.train.run.scores import Scores


class Header(BaseModel):
    blueprint: Blueprint
    counters: Counters
    repairs: Repairs
    scores: Scores


@dataclass
class Checkpoint:
    header: Header
    tensors: dict[str, Tensor]  # `model.*`, and in the last checkpoint each optimiser's state.

    def build(
        self, config: Config, simulator: Simulator | None = None, new_critic: bool = False
    ) -> Networks:
        """The saved networks, having checked that they suit `simulator` if one is given.

        A `new_critic` keeps only what the two algorithms' critics share.
        """
        blueprint = self.header.blueprint
        if simulator is not None:
            current = dict(simulator.interface) | {"state": simulator.state}
            for name, value in current.items():
                if value != getattr(blueprint, name):
                    raise BelieverError(f"this environment's `{name}` differs from the saved run's")
            blueprint = blueprint.model_copy(update={"time_limit": simulator.time_limit})
        networks = Networks(blueprint, config)
        saved = under_prefix("model", self.tensors)
        if new_critic:
            critic = with_prefix("critic", networks.critic.state_dict())
            saved = critic | {
                name: tensor
                for name, tensor in saved.items()
                if name in critic or not name.startswith("critic.")
            }
        try:
            networks.load_state_dict(saved)
        except RuntimeError as error:
            detail = str(error).splitlines()[1].strip()[:200]
            raise BelieverError(f"the saved weights do not fit these settings: {detail}") from None
        return networks
