"""Playing whole episodes with any policy, and scoring them without bias."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from believer.envs.simulator import Frame, Simulator, StepResult

# From a frame, and which of its lanes begin an episode, to the actions.
Policy = Callable[[Frame, np.ndarray], np.ndarray]

STEP_CAP = 10_000


@dataclass(frozen=True, slots=True)
class Outcomes:
    """One entry for each episode."""

    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray | None  # None if the task does not report success.
    cut: np.ndarray  # The episode had not ended after `max_steps`.
    max_steps: int
    info: dict[str, float]  # The mean of each number in the steps' infos.

    @property
    def stderr(self) -> float:
        return standard_error(self.returns)


def standard_error(values: np.ndarray) -> float:
    """Of their mean; 0 for a single one."""
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0


class _Agents:
    """Makes one lane of the lanes of each environment."""

    def __init__(self, environments: int, team: int) -> None:
        self.took_part, self.failed = np.zeros((2, environments, team), bool)
        self.count = np.ones(environments, int)  # Of those that took part in the latest episode.

    def as_one(self, step: StepResult) -> tuple[np.ndarray, Any, np.ndarray, Any]:
        """The reward, whether the step counts, the ending, and whether every agent succeeded."""
        ended, shape = step.terminated | step.truncated, self.failed.shape
        if step.over is None or shape[1] == 1:
            return step.reward, step.counted, ended, step.success
        self.took_part |= step.counted.reshape(shape)
        self.failed |= (ended if step.success is None else ended & ~step.success).reshape(shape)
        over, self.count = step.over[:: shape[1]], self.took_part.sum(1)
        success = None if step.success is None else ~self.failed.any(1)
        self.took_part[over] = self.failed[over] = False
        return step.reward.reshape(shape).sum(1), 1, over, success


def play(
    simulator: Simulator,
    policy: Policy,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    paired: bool = False,
) -> Outcomes:
    """Play exactly `episodes` episodes.

    Each lane's share is fixed beforehand, since taking the first to finish would favour short
    ones. An episode is cut after `max_steps`: by default `STEP_CAP`, or the task's own limit if
    that is longer. If `paired`, each begins from a seeded reset, and so alike for every policy.

    With several agents, an episode is their environment's, and its return is the mean of theirs.
    """
    cap = max_steps or max(simulator.time_limit or 0, STEP_CAP)
    team = simulator.team
    lanes = simulator.lanes // team
    simulator.take_infos()  # Those of earlier play.
    returns, lengths = np.zeros(episodes), np.zeros(episodes, np.int64)
    successes, cut = np.zeros(episodes, bool), np.zeros(episodes, bool)
    reports_success = False
    episode = np.arange(lanes)  # Lane i plays episodes i, i + lanes, i + 2 lanes and so on.

    # One lane cannot be reset alone, so a lane that was cut waits for the next round.
    for round_number in itertools.count():
        playing = episode < episodes
        if not playing.any():
            break
        frame = simulator.reset(int(np.random.default_rng([seed, round_number]).integers(2**31)))
        first = np.ones(simulator.lanes, bool)
        total, length = np.zeros(lanes), np.zeros(lanes, np.int64)
        agents = _Agents(lanes, team)
        while playing.any():
            step = simulator.step(policy(frame, first))
            frame, first = step.frame, step.first
            reward, counted, ended, success = agents.as_one(step)
            total += reward
            length += counted
            (done,) = (playing & (ended | (length >= cap))).nonzero()
            if not len(done):
                continue
            slot = episode[done]
            returns[slot], lengths[slot], cut[slot] = total[done], length[done], ~ended[done]
            if success is not None:
                reports_success = True
                successes[slot] = success[done] & ended[done]
            returns[slot] /= agents.count[done]
            total[done] = length[done] = 0
            episode[done] += lanes
            playing[done] = ended[done] & (episode[done] < episodes) & (not paired)
    info = {name: total / count for name, (total, count) in simulator.take_infos().items()}
    return Outcomes(returns, lengths, successes if reports_success else None, cut, cap, info)
