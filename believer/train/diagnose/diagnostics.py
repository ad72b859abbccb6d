"""Measures each phase's result on held-out episodes."""

from collections.abc import Callable

import torch
from torch import Tensor

from believer.spec import Frozen
from believer.train.agent.belief import CodeBelief
from believer.train.agent.network import AgentNetwork
from believer.train.data.episodes import Episodes
from believer.train.data.experience import Experience
from believer.train.networks.bundle import Networks

MIN_FRAMES = 256
MIN_VARIANCE = 0.02  # Below this, in standard units, there is nothing to explain.
CALIBRATION_BINS = 8


class Diagnostics(Frozen):
    """None means that there was nothing to measure. docs/judging.md gives each method."""

    frames: int
    code_holds: float | None  # The share of the hidden state's variance.
    history_sharpens: float | None  # The share of the error left by the current observation.
    error_over_spread: float  # 1 when calibrated, more when overconfident.
    reliability: list[tuple[float, float]]  # Claimed spread and actual error, by size of spread.
    bayes_distance: float | None  # Mean total variation from a discrete exact belief.
    kalman_ratio: float | None  # The belief's error over a Gaussian exact belief's.


@torch.no_grad()
def beliefs_of(agent: AgentNetwork, episodes: Experience) -> CodeBelief:
    lanes, generator = episodes.first.shape[1], torch.Generator().manual_seed(0)
    memory, beliefs = torch.zeros(lanes, agent.memory_size), []
    for step, first in enumerate(episodes.first):
        observation = [part[step] for part in episodes.observation]
        context, memory = agent.remember(observation, episodes.previous_action[step], first, memory)
        noise = torch.randn(lanes, agent.noise_size, generator=generator)
        beliefs.append(agent.believe(context, noise))
    return CodeBelief(*map(torch.cat, zip(*beliefs, strict=True)))


@torch.no_grad()
def diagnose(
    networks: Networks, held_out: Episodes, belief: CodeBelief | None = None
) -> Diagnostics | None:
    """`belief` [T * B] is at each held-out frame, if it is known already or is another agent's."""
    episodes, agent = held_out.experience, networks.agent
    frames, lanes = episodes.flatten(), episodes.first.shape[1]
    if not agent.code_size or len(frames.first) < MIN_FRAMES:
        return None
    belief = belief or beliefs_of(agent, episodes)
    code, shown = networks.representation.code(frames.state), agent.features(frames.observation)
    mean, spread = belief.moments()
    real = frames.counted
    error, claimed = (mean - code).square().sum(1)[real], spread.square().sum(1)[real]
    # The belief cannot resolve the code more finely than its floor, so neither may a regression.
    floor = agent.config.belief.std_floor
    noise = torch.randn(code.shape, generator=torch.Generator().manual_seed(0))
    hidden = networks.representation.read_hidden(frames.state)
    fold = (episodes.first.cumsum(0) + torch.arange(lanes)).flatten()[real] % 2 == 0  # By episode.
    with_code = torch.cat([shown, code + floor * noise], 1)
    slack = MIN_VARIANCE + 0.05 * code.var(0).sum()
    bins = claimed.argsort().tensor_split(CALIBRATION_BINS)

    def residual(inputs: Tensor, targets: Tensor) -> Tensor:
        return _residual(inputs[real], targets[real], fold)

    exact, distance, ratio = held_out.exact, None, None
    rows = held_out.exact_rows() if exact else None
    if rows is not None and "owner" in exact:
        distance = _bayes_distance(networks, CodeBelief(*(part[rows] for part in belief)), held_out)
    elif rows is not None:
        state = torch.cat([part.reshape(len(code), -1).float() for part in frames.state], 1)
        decode = ridge_regression(torch.cat([shown, code + 0.05 * noise], 1), state)
        believed = decode(torch.cat([shown, mean], 1)[rows])
        ratio = ((believed - state[rows]).norm() / (exact["mean"] - state[rows]).norm()).item()
    return Diagnostics(
        frames=len(code),
        code_holds=_gain(residual(with_code, hidden), residual(shown, hidden)),
        history_sharpens=_gain(error.mean(), residual(shown, code)),
        error_over_spread=((error.mean() + slack) / (claimed.mean() + slack)).sqrt().item(),
        reliability=[
            (claimed[b].mean().sqrt().item(), error[b].mean().sqrt().item()) for b in bins
        ],
        bayes_distance=distance,
        kalman_ratio=ratio,
    )


def _bayes_distance(networks: Networks, belief: CodeBelief, held_out: Episodes) -> float:
    """Give each sample's weight to the candidate state whose code is nearest."""
    states = [held_out.exact[f"states.{at}"] for at in range(len(networks.agent.blueprint.state))]
    codes = held_out.by_frame(networks.representation.code(states))
    chances = held_out.by_frame(held_out.exact["probabilities"])
    distances = []
    for samples, weights, candidates, truth in zip(*belief[:2], codes, chances, strict=True):
        nearest = torch.cdist(samples, candidates).argmin(1)
        distances.append(
            (torch.zeros_like(truth).index_add(0, nearest, weights) - truth).abs().sum() / 2
        )
    return torch.stack(distances).mean().item()


def ridge_regression(
    inputs: Tensor, targets: Tensor, ridge: float = 1e-4
) -> Callable[[Tensor], Tensor]:
    centre, offset = inputs.mean(0), targets.mean(0)
    centred, wanted = (inputs - centre).double(), (targets - offset).double()
    frames, features = inputs.shape
    # The cost is cubic in the Gram matrix's side, so that is the smaller of the two.
    penalty = ridge * frames * torch.eye(min(frames, features))
    if features <= frames:
        weights = torch.linalg.solve(centred.T @ centred + penalty, centred.T @ wanted).float()
        return lambda new: (new - centre) @ weights + offset
    by_frame = torch.linalg.solve(centred @ centred.T + penalty, wanted)
    return lambda new: ((new - centre).double() @ centred.T @ by_frame).float() + offset


def _residual(inputs: Tensor, targets: Tensor, fold: Tensor) -> Tensor:
    """The squared error of a linear fit on one fold's episodes, measured on the other's."""
    fitted, tested = (fold, ~fold) if fold.any() and not fold.all() else (fold | True,) * 2
    errors = [
        (ridge_regression(inputs[fitted], targets[fitted], ridge)(inputs[tested]) - targets[tested])
        .square()
        .sum(1)
        .mean()
        for ridge in (0.01, 1e4)  # With many inputs and few episodes, a constant fits better.
    ]
    return torch.minimum(*errors)


def _gain(error: Tensor, baseline: Tensor) -> float | None:
    return (1 - error / baseline).item() if baseline > MIN_VARIANCE else None
