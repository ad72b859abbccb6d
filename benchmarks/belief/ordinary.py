"""An exported model on fresh episodes, against the truth and the exact belief."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from believer.deploy import Agent, Estimate
from believer.envs.beliefs import DiscreteBelief, GaussianBelief
from believer.envs.simulator import Simulator
from believer.spec import nest

EXACT_LANES = 32  # Exact beliefs are asked for one lane at a time.
REACH = NormalDist().inv_cdf(0.95)  # Of a 90% interval, in standard deviations.


@dataclass
class Ordinary:
    """None, or nothing, where the task or the model gives nothing to measure."""

    bayes_distance: float | None
    kalman_ratios: np.ndarray  # For each number of the state.
    coverages: np.ndarray  # Of the 90% intervals, for each hidden number.
    alarms: float | None  # The share of steps whose surprise passed 0.99.
    sensor_spreads: np.ndarray  # Of each element of the observation's first array.


def play(
    agent: Agent, simulator: Simulator, steps: int, seed: int, most_likely: bool = False
) -> Ordinary:
    parts, frame = agent.spec.state, simulator.reset(seed)
    places = [[field.path for field in simulator.state].index(part.path) for part in parts]
    first, counted = np.ones(simulator.lanes, bool), []
    errors, spreads, surprises, sensed, distances, ours, kalmans = ([] for _ in range(7))
    with agent.vector_session(
        simulator.lanes, seed, most_likely=most_likely, belief=True
    ) as session:
        for _ in range(steps):
            observation = nest(agent.spec.observation, frame.observation)
            actions, belief = session.act(observation, first=first, mask=frame.mask), session.belief
            estimates = [part.pick(belief.state) for part in parts]
            pairs = [(e, frame.state[at]) for e, at in zip(estimates, places, strict=True)]
            errors.append(
                _joined([e.mean - truth for e, truth in pairs if e.values is None], first)
            )
            spreads.append(_joined([e.std for e in estimates if e.values is None], first))
            surprises.append(belief.surprise)
            sensed.append(_joined(frame.observation[:1], first))
            for lane in range(min(EXACT_LANES, simulator.lanes) if parts else 0):
                exact = simulator.exact_belief(lane)
                if isinstance(exact, DiscreteBelief):
                    distances.append(_distance(estimates, places, exact, lane))
                elif isinstance(exact, GaussianBelief):
                    ours.append(errors[-1][lane])
                    kalmans.append(exact.mean - _joined(frame.state, first)[lane])
            step = simulator.step(actions)
            frame, first = step.frame, step.first
            counted.append(step.counted)
    real = np.stack(counted)
    error, spread = np.stack(errors)[real], np.stack(spreads)[real]
    return Ordinary(
        float(np.mean(distances)) if distances else None,
        np.linalg.norm(ours, axis=0) / np.linalg.norm(kalmans, axis=0) if ours else np.zeros(0),
        (np.abs(error) <= REACH * spread).mean(0)[spread.any(0)],
        float(np.mean(np.stack(surprises)[real] > 0.99)) if belief.surprise is not None else None,
        np.stack(sensed)[real].std(0),
    )


def _joined(arrays: list[np.ndarray], lanes: np.ndarray) -> np.ndarray:
    rows = [array.reshape(len(lanes), -1) for array in arrays]
    return np.concatenate([np.zeros((len(lanes), 0)), *rows], 1)


def _distance(
    estimates: list[Estimate], places: list[int], exact: DiscreteBelief, lane: int
) -> float:
    """The total variation from Bayes of the element that is furthest from it."""
    worst = 0.0
    for estimate, at in zip(estimates, places, strict=True):
        if estimate.probabilities is not None:
            holds = exact.states[at][..., None] == estimate.values
            bayes = np.tensordot(exact.probabilities, holds, 1)
            worst = max(worst, 1 - np.minimum(bayes, estimate.probabilities[lane]).sum(-1).min())
    return worst
