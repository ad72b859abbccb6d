"""What each kind of method does before PPO, and between its updates."""

from believer.train.learners.believing import BelievingLearner
from believer.train.learners.plain import Learner, Metrics
from believer.train.learners.replaying import PredictingLearner

# By what trains the memory.
LEARNERS: dict[str, type[Learner]] = {
    "returns": Learner,
    "observations": PredictingLearner,
    "states": BelievingLearner,
}

__all__ = ["LEARNERS", "Learner", "Metrics"]
