"""Two things that correlations in played frames can tell, before any network has learned them."""

import torch
from torch import Tensor
from torch.nn import functional

MIN_EVIDENCE = 8  # Frames in which two features must vary together to count as the same.
SKETCH = 32
SIGNIFICANT = 6  # Standard errors of a correlation.
NOISE_BUDGET = 8.0  # The total variance that unconnected features may keep.


def strongest_correlation(
    features: Tensor, others: Tensor, sketch: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """For each column of `features` [N, F], its largest |correlation| with `others`, and where.

    A random `sketch` [S, N] makes that cheap, and keeps a perfect correlation perfect.
    """
    if not others.shape[1]:
        none = features.new_zeros(features.shape[1])
        return none, none.long()
    centred = [part - part.mean(0) for part in (features, others)]
    first, second = (
        functional.normalize(x if sketch is None else sketch @ x, dim=0) for x in centred
    )
    found = [(columns @ second).abs().max(1) for columns in first.T.split(1024)]
    return torch.cat([each.values for each in found]), torch.cat([each.indices for each in found])


def find_copies(state: Tensor, observation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which state features the observation shows exactly, which varied enough to tell, and which
    of the observation's features each is most like.
    """
    varied = (state != state.median(0).values).sum(0) >= MIN_EVIDENCE
    sketch = torch.randn(SKETCH, len(state), generator=torch.Generator().manual_seed(0))
    match, source = strongest_correlation(
        state.double(), observation.double(), sketch.to(state.device).double()
    )
    return varied & (match > 1 - 1e-7), varied, source


def straight_lines(inputs: Tensor, outputs: Tensor) -> Tensor:
    """The slope and the offset [2, F] that best give each column of `outputs` from its input."""
    inputs, outputs = inputs.double(), outputs.double()
    centred = inputs - inputs.mean(0)
    slope = (centred * outputs).sum(0) / centred.square().sum(0)
    return torch.stack([slope, outputs.mean(0) - slope * inputs.mean(0)])


def noise_gains(features: Tensor, context: Tensor) -> Tensor:
    """A gain for each feature that turns down those unconnected to anything in `context`.

    Hundreds of inputs that flicker at random drown the rest, and let a network memorise frames.
    A feature can still matter in ways that no correlation shows, so a few are left as they are,
    and none is ever removed.
    """
    connected = strongest_correlation(features, context)[0] > SIGNIFICANT / len(features) ** 0.5
    variance = (features - features.mean(0)).square().mean(0)
    total = variance[~connected].sum()
    gain = (NOISE_BUDGET / total).sqrt().clamp(max=1)
    return torch.where(connected | (variance < 0.1), 1, gain)
