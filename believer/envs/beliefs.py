"""Exact beliefs, and the filters that keep them."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, slots=True)
class DiscreteBelief:
    """The states that the history allows, and the probability of each.

    An environment lists `states` as it gives its own state. A `Simulator` gives them as a `Frame`
    does, with one [candidates, *shape] array for each state field.
    """

    states: list[Any]
    probabilities: np.ndarray  # [candidates]


@dataclass(frozen=True, slots=True)
class GaussianBelief:
    """A normal distribution over the state's numbers, flattened and joined in field order."""

    mean: np.ndarray  # [n]
    covariance: np.ndarray  # [n, n]


ExactBelief = DiscreteBelief | GaussianBelief


def bayes_filter(
    belief: np.ndarray, likelihood: np.ndarray, transition: np.ndarray | None = None
) -> np.ndarray:
    """b'(s') ∝ p(o | s') Σ_s p(s' | s, a) b(s), over the last axis.

    `transition[s, s']` is for the action taken; None leaves the state as it is.
    """
    joint = likelihood * (belief if transition is None else belief @ transition)
    evidence = joint.sum(-1, keepdims=True)
    if not (evidence > 0).all():
        raise ValueError("the observation is impossible under this belief")
    return joint / evidence


@dataclass(frozen=True, slots=True)
class KalmanFilter:
    """The exact belief for s' = A s + B u + N(0, Q), observed as o = C s + N(0, R)."""

    transition: np.ndarray  # A
    control: np.ndarray  # B
    process_noise: np.ndarray  # Q
    sensor: np.ndarray  # C
    sensor_noise: np.ndarray  # R

    def predict(self, belief: GaussianBelief, action: np.ndarray) -> GaussianBelief:
        return GaussianBelief(
            self.transition @ belief.mean + self.control @ action,
            self.transition @ belief.covariance @ self.transition.T + self.process_noise,
        )

    def correct(self, belief: GaussianBelief, observation: np.ndarray) -> GaussianBelief:
        seen = self.sensor @ belief.covariance
        gain = np.linalg.solve(seen @ self.sensor.T + self.sensor_noise, seen).T
        return GaussianBelief(
            belief.mean + gain @ (observation - self.sensor @ belief.mean),
            belief.covariance - gain @ seen,
        )
