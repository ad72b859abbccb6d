"""Tracking: hold a point mass at zero, seeing only noisy readings of its position."""

import numpy as np
from gymnasium import spaces

from believer.envs.beliefs import GaussianBelief, KalmanFilter
from believer.envs.tasks.base import Task

MAX_FORCE = 10.0
READING_NOISE = 0.3
POSITION_COST, FORCE_COST = 0.1, 0.01

_PUSH = np.array([[0.005], [0.1]])  # What a unit of acceleration adds to position and velocity.
MODEL = KalmanFilter(
    transition=np.array([[1.0, 0.1], [0.0, 1.0]]),
    control=_PUSH,
    process_noise=_PUSH @ _PUSH.T,
    sensor=np.array([[1.0, 0.0]]),
    sensor_noise=np.array([[READING_NOISE**2]]),
)
PRIOR = GaussianBelief(np.zeros(2), np.eye(2))


class Tracking(Task):
    def _build(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.state_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(-MAX_FORCE, MAX_FORCE, (1,), np.float32)
        self.time_limit = 100

        self.motion = np.zeros((self.lanes, 2))  # Position and velocity.
        self.reading = np.zeros(self.lanes)
        # The filter runs only when it is asked for, from this record of each episode.
        self._forces = np.zeros((self.lanes, self.time_limit + 1))
        self._readings = np.zeros((self.lanes, self.time_limit + 1))
        self._rows = np.arange(self.lanes) * (self.time_limit + 1)
        self._filtered = np.zeros(self.lanes, np.int64)  # How many readings each belief has used.
        self._beliefs = [PRIOR] * self.lanes

    def _restart(self, lanes: np.ndarray) -> None:
        draws = self.rng.standard_normal((len(lanes), 3))
        self.motion[lanes] = draws[:, :2]
        self.reading[lanes] = self._readings[lanes, 0] = draws[:, 0] + READING_NOISE * draws[:, 2]
        self._filtered[lanes] = 0

    def _advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        force = actions[:, 0].astype(np.float64).clip(-MAX_FORCE, MAX_FORCE)
        reward = -POSITION_COST * self.motion[:, 0] ** 2 - FORCE_COST * force**2
        gust, error = self.rng.standard_normal((2, self.lanes))
        pushed = (force + gust)[:, None] @ _PUSH.T
        self.motion = self.motion @ MODEL.transition.T + pushed
        self.reading = self.motion[:, 0] + READING_NOISE * error
        now = self._rows + np.minimum(self.steps, self.time_limit)
        self._forces.put(now, force)
        self._readings.put(now, self.reading)
        return reward, np.zeros(self.lanes, bool)

    def observe(self) -> np.ndarray:
        return self.reading[:, None].astype(np.float32)

    def state(self) -> np.ndarray:
        return self.motion.astype(np.float32)

    def exact_belief(self, lane: int) -> GaussianBelief:
        belief = self._beliefs[lane]
        for step in range(self._filtered[lane], self.steps[lane] + 1):
            belief = MODEL.predict(belief, self._forces[lane, step, None]) if step else PRIOR
            belief = MODEL.correct(belief, self._readings[lane, step, None])
        self._beliefs[lane], self._filtered[lane] = belief, self.steps[lane] + 1
        return GaussianBelief(belief.mean.copy(), belief.covariance.copy())

    def best_return(self) -> float:
        """LQG's expected return: the Riccati recursion, plus what acting on an estimate costs.

        It ignores the limit on force, which the optimal controller all but never meets.
        """
        covariances, belief = [], PRIOR
        for _ in range(self.time_limit):
            belief = MODEL.correct(belief, np.zeros(1))
            covariances.append(belief.covariance)
            belief = MODEL.predict(belief, np.zeros(1))

        cost, to_go = 0.0, np.zeros((2, 2))
        for covariance in reversed(covariances):
            coupling = _PUSH.T @ to_go @ MODEL.transition
            saved = coupling.T @ coupling / (FORCE_COST + _PUSH.T @ to_go @ _PUSH)
            cost += np.trace(to_go @ MODEL.process_noise) + np.trace(saved @ covariance)
            to_go = (
                np.diag([POSITION_COST, 0]) + MODEL.transition.T @ to_go @ MODEL.transition - saved
            )
        return -float(cost + np.trace(to_go @ PRIOR.covariance))
