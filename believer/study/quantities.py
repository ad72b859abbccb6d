"""The hidden quantities of a run's state: how much history tells of each, and its estimate."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from believer.deploy import Estimate
from believer.study import charts
from believer.train.agent.network import AgentNetwork
from believer.train.agent.readout import StateReadout, flat_fields
from believer.train.calibration.lessons import remembered
from believer.train.data.experience import Experience
from believer.train.diagnose.diagnostics import ridge_regression

MAX_PLOTS, MAX_LISTED, MAX_STEPS = 24, 200, 200
MAX_LANES = 32
RIDGES = 1e-3, 0.1, 1e4  # With many inputs and few episodes, a constant fits best.


@dataclass
class Quantity:
    name: str
    told: float  # The share of the squared error left by the observation that history removes.
    chart: str | None


@torch.no_grad()
def ranked(
    agent: AgentNetwork, widening: Tensor | None, played: Experience
) -> tuple[list[Quantity], int]:
    """The hidden elements that varied in `played` [T, B], best told first; and how many in all."""
    if not agent.estimator:
        return [], 0
    played, readout = (
        played.map(lambda tensor: tensor[:, :MAX_LANES]),
        StateReadout(agent, widening),
    )
    context = torch.stack([context for _, context in remembered(agent, played)])
    told = _told(readout, played, context.flatten(0, 1))

    steps = min(int((played.ended[:, 0].cumsum(0) == 0).sum()) + 1, MAX_STEPS)
    episode = played.map(lambda tensor: tensor[:steps, 0])
    outputs = readout(episode.observation, context[:steps, 0])
    arrays = {name: tensor.numpy() for name, tensor in outputs.items()}
    starts = {field.path: start for field, start in flat_fields(agent.estimator.features)}
    truths = dict(zip((field.path for field in agent.blueprint.state), episode.state, strict=True))
    found = [
        (share, part, element)
        for part in readout.parts
        for element, share in enumerate(told[starts[part.path] :][: part.size].tolist())
        if np.isfinite(share)
    ]
    found.sort(key=lambda row: -row[0])

    quantities = []
    for rank, (share, part, element) in enumerate(found[:MAX_LISTED]):
        index, chart = tuple(map(int, np.unravel_index(element, part.shape))), None
        if rank < MAX_PLOTS:
            estimate = Estimate(part, arrays)
            at: tuple = (slice(None), *index)
            truth = truths[part.path].numpy()[at]
            if part.moments or estimate.probabilities is None:
                chart = charts.band(truth, estimate.mean[at], estimate.std[at])
            else:
                chart = charts.chances(truth, np.array(part.values), estimate.probabilities[at])
        name = ".".join(map(str, part.path)) or "state"
        quantities.append(Quantity(f"{name}{list(index) if part.size > 1 else ''}", share, chart))
    return quantities, len(found)


def _told(readout: StateReadout, played: Experience, context: Tensor) -> Tensor:
    """For each element of the state; NaN for one that is shown, or that never varied.

    What the observation alone tells is found by a linear fit on other episodes.
    """
    features, frames = readout.estimator.features, played.flatten()
    real, scalars = frames.counted, features.counts.scalars
    truth = features.raw(frames.state)[real]
    error = (readout.estimate(frames.observation, context)[0][real] - truth).square().mean(0)
    shown = readout.observed(frames.observation)[real]
    fold = (played.first.cumsum(0) + torch.arange(played.first.shape[1])).flatten()[real] % 2 == 0
    if fold.all() or not fold.any():
        return torch.full_like(features.usual, torch.nan)
    misses = [
        sum(
            (ridge_regression(shown[~half], truth[~half], ridge)(shown[half]) - truth[half])
            .square()
            .sum(0)
            for half in (fold, ~fold)
        )
        for ridge in RIDGES
    ]
    baseline = torch.stack([torch.as_tensor(each) for each in misses]).amin(0) / len(truth)
    counts = ~readout.shown & (truth != truth[0]).any(0)
    # An element that is both a number and a category is judged as a number.
    counts[scalars:] &= ~torch.isin(features.element[scalars:], features.element[:scalars])
    error, baseline = (
        torch.zeros_like(features.usual).index_add(0, features.element[counts], each[counts])
        for each in (error, baseline)
    )
    return 1 - error / baseline
