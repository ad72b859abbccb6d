"""What a method can learn from. Each objective is a loss and its update."""

from believer.train.methods import ObjectiveName
from believer.train.objectives.base import Metrics, Objective, Pretrained, Shared
from believer.train.objectives.belief import BeliefObjective
from believer.train.objectives.code import StateCode
from believer.train.objectives.guidance import Guidance
from believer.train.objectives.off_policy import OffPolicy
from believer.train.objectives.ppo import PPO
from believer.train.objectives.prediction import Prediction
from believer.train.objectives.statistics import InputStatistics

__all__ = ["OBJECTIVES", "Metrics", "Objective", "Pretrained", "Shared", "make_objectives"]

OBJECTIVES: dict[ObjectiveName, type[Objective]] = {
    "guidance": Guidance,
    "ppo": PPO,
    "replay": OffPolicy,
    "statistics": InputStatistics,
    "code": StateCode,
    "belief": BeliefObjective,
    "prediction": Prediction,
}


def make_objectives(shared: Shared) -> list[Objective]:
    return [OBJECTIVES[name](shared) for name in shared.networks.config.objectives]
