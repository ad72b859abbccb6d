"""Teaches the surprise on recent frames, and calibrates it and the spreads on held-out ones."""

import math
import time
from collections.abc import Sequence
from statistics import NormalDist
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from believer.train.agent.network import AgentNetwork
from believer.train.agent.readout import StateReadout
from believer.train.agent.surprise import MEASURED_LEVELS, Surprise, stillness
from believer.train.calibration.lessons import CHUNK, SETTLING, Lesson
from believer.train.data.experience import Experience
from believer.train.data.records import under_prefix, with_prefix
from believer.train.data.replay import Replay
from believer.train.objectives.optimiser import Optimiser

PREFIX = "calibration"  # Of its tensors in a checkpoint.
LEAST_FRAMES, MOST_FRAMES, MAX_BYTES = 100, 65_536, 32 << 20
FRAMES_PER_SECOND = 20_000  # Of a budget in minutes, so that reading them leaves time to learn.
FRAMES_PER_ROLLOUT, FEW_FRAMES = 256, 16_384  # So that a short run closes in proportion.
STRETCH = 256  # Steps.
LEAST_UPDATES, MOST_UPDATES, BATCH, RATE = 10, 500, 512, 1e-2
EPOCHS = 4
GROUPS = 5
COVERED = 0.9
FINEST_SPREAD = 3e-3  # Standard units. A finer forecast would judge the runtime's rounding.


class Calibration(nn.Module):
    """It suits one set of the agent's weights, so it is kept in their checkpoint."""

    def __init__(self, agent: AgentNetwork) -> None:
        super().__init__()
        self.surprise = Surprise(agent)
        scalars = agent.estimator.features.counts.scalars if agent.estimator else 0
        self.widening = nn.Buffer(torch.ones(scalars))

    def named(self) -> dict[str, Tensor]:
        return with_prefix(PREFIX, self.state_dict())

    @classmethod
    def from_named(cls, agent: AgentNetwork, tensors: dict[str, Tensor]) -> Self | None:
        if not (own := under_prefix(PREFIX, tensors)):
            return None
        calibration = cls(agent)
        calibration.load_state_dict(own)
        return calibration


def calibrate(
    agent: AgentNetwork,
    replay: Replay | None,
    plays: Sequence[Experience | None],
    seconds: float,
    rollouts: float = math.inf,
) -> dict[str, Tensor]:
    """A Calibration's tensors, within about `seconds`; or none, if too little was played.

    `agent` and the held-out `plays` [T, B] are on the CPU. No other random numbers are disturbed.
    """
    held_out = [played for played in plays if played]
    if not (agent.code_size and agent.config.belief.surprise and replay and held_out):
        return {}
    until = time.monotonic() + seconds / 2
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(agent.config.seed)
        calibration = Calibration(agent)
        surprise = calibration.surprise
        in_step = max(FRAMES_PER_ROLLOUT * rollouts, FEW_FRAMES)
        frames = min(max(FRAMES_PER_SECOND * seconds, CHUNK), in_step, MOST_FRAMES)
        taught = Lesson(agent, surprise, recent(replay, frames))
        tests = [Lesson(agent, surprise, played) for played in held_out]
        if min(len(taught.rows), sum(len(test.rows) for test in tests)) < LEAST_FRAMES:
            return {}
        _fit_senses(surprise, taught.raw[taught.rows])
        for lesson in (taught, *tests):
            lesson.follow()
        _fit_linear(surprise, taught)
        optimiser = Optimiser(surprise.parameters(), agent.config)
        updates = min(max(EPOCHS * len(taught.rows) // BATCH, LEAST_UPDATES), MOST_UPDATES)
        began = time.monotonic()
        for update in range(updates):
            late = (time.monotonic() - began) / max(until - began, 1e-9)
            if (progress := max(update / updates, late * (update >= LEAST_UPDATES))) >= 1:
                break
            rows = taught.rows[torch.randint(len(taught.rows), (BATCH,))]
            optimiser.step({"loss": taught.loss(rows)}, {"loss": 1}, RATE * (1 - progress))
    _fit_levels(surprise, taught, tests)
    if len(calibration.widening):
        calibration.widening[:] = _widening(StateReadout(agent), tests)
    tensors = calibration.named()
    fitted = (tensor for name, tensor in tensors.items() if ".features." not in name)
    return tensors if all(tensor.isfinite().all() for tensor in fitted) else {}


def recent(replay: Replay, frames: float) -> Experience:
    """The latest frames, as stretches side by side, since a step costs more than a lane."""
    frame_bytes = replay.frames.nbytes / len(replay.frames.first)
    frames, kept = int(min(len(replay), frames, MAX_BYTES / frame_bytes)), replay.end - replay.start
    length = min(max(frames // replay.lanes, 4 * SETTLING), STRETCH, kept)
    stretches = torch.arange(max(frames // length, 1), device=replay.device)
    stretches = stretches[: kept // length * replay.lanes]
    starts = replay.end - length * (1 + stretches // replay.lanes)
    times = starts + torch.arange(length, device=replay.device)[:, None]
    rows = replay.rows(times, stretches % replay.lanes)
    return replay.at(rows).map(Tensor.cpu)


def _fit_senses(surprise: Surprise, raw: Tensor) -> None:
    if surprise.senses.size:
        spread = raw.std(0).maximum(1e-4 * raw.abs().mean(0))
        surprise.senses.centre[:] = raw.mean(0)
        surprise.senses.scale[:] = 1 / spread.where(spread > 0, 1)


@torch.no_grad()
def _fit_linear(surprise: Surprise, lesson: Lesson) -> None:
    """Begin from each sign's frequency, and from the readings' least-squares forecast."""
    inputs = torch.cat([lesson.inputs(rows) for rows in lesson.rows.split(CHUNK)])
    change, readings = lesson.after.change[lesson.rows], surprise.senses.size
    surprise.input_centre[:] = inputs.mean(0)
    surprise.input_scale[:] = 1 / inputs.std(0).clamp(min=0.02)
    counts = torch.cat([stillness(change).sum(0), lesson.signs[lesson.rows].sum(0)])
    *_, bias = surprise.network.parameters()
    bias[2 * readings :] = (counts / len(change)).logit(1e-4)
    if not readings:
        return
    surprise.reach[:] = torch.stack(lesson.after.readings[lesson.rows].aminmax(dim=0))
    if (goes_on := ~lesson.frames.first[lesson.rows]).any():
        inputs = ((inputs - surprise.input_centre) * surprise.input_scale)[goes_on]
        ridge = (1 + 1e-4 * len(inputs)) * torch.eye(inputs.shape[1])
        gram, moments = (inputs.T @ inputs).double(), (inputs.T @ change[goes_on]).double()
        weights = torch.linalg.solve(gram + ridge, moments).float()
        errors = (change[goes_on] - inputs @ weights).square().mean(0).sqrt()
        surprise.error_scale[:] = 1 / errors.clamp(min=0.01)
        surprise.linear[:] = weights * surprise.error_scale


@torch.no_grad()
def _fit_levels(surprise: Surprise, taught: Lesson, tests: Sequence[Lesson]) -> None:
    if surprise.senses.size:  # Far from training, a spread must not grow to excuse any error.
        spreads = surprise.forecast(taught.inputs(taught.rows[::8])).log_spread
        surprise.log_spreads[:] = _quantiles(spreads, (0.001, 0.999)).clamp(-4, 3)
        surprise.log_spreads.clamp_(min=(FINEST_SPREAD * surprise.error_scale).log())
    means = torch.cat([test.running_means() for test in tests])
    channels = surprise.channels(torch.cat([taught.running_means(), means]))
    usual, high = _quantiles(channels, (0.5, 0.995))
    # Evidence that never arose in training is measured against what one slight case would add.
    least = surprise.channels(surprise.rates[None])[0] / 4
    surprise.usual[:], surprise.gains[:] = usual, 1 / (high - usual).maximum(least)

    # One episode that goes wrong can hold a hundredth of the frames, so groups of them vote.
    groups = surprise.score(means).tensor_split(GROUPS)
    knots = torch.stack([_quantiles(group, MEASURED_LEVELS) for group in groups]).median(0).values
    # Beyond them, each tenfold fall in the share is taken to need twice the rise of the last.
    decade = knots[-1] - knots[MEASURED_LEVELS.index(0.9)]
    knots = torch.cat([knots, knots[-1] + decade * torch.tensor([2, 6, 14])])
    # Where many scores are equal they get the least level, and rounding must not lift them far.
    gaps = 0.02 * torch.arange(len(knots))
    surprise.knots[:] = (knots - gaps).cummax(0).values + gaps


@torch.no_grad()
def _widening(readout: StateReadout, tests: Sequence[Lesson]) -> Tensor:
    """The factor for each scalar's spread that makes its intervals hold what they claim."""
    features, misses = readout.estimator.features, []
    for test in tests:
        for rows in test.rows.split(CHUNK):
            expected, spreads = readout.estimate(test.observed(rows), test.context[rows])
            truth = features.raw([part[rows] for part in test.frames.state])
            misses.append((truth - expected)[:, : spreads.shape[1]].abs() / spreads)
    (missed,) = _quantiles(torch.cat(misses).nan_to_num(1, 1), (COVERED,))
    return (missed / NormalDist().inv_cdf((1 + COVERED) / 2)).clamp(0.05, 20)


def _quantiles(values: Tensor, levels: Sequence[float]) -> Tensor:
    return torch.from_numpy(np.quantile(values.numpy(), levels, axis=0)).float()
