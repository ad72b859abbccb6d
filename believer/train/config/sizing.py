"""Chooses the sizes that a config leaves open, from a sample of frames."""

import torch
from torch import Tensor

from believer.train.data import screening

FRAMES = 2048
KEPT_VARIANCE = 0.1  # The bottleneck drops a direction of the state that has less.
SPARE, DETAIL_SIZES = 4, (8, 48)  # Some to spare, for what random play has not shown.
MANY_HIDDEN, MANY_SHOWN = 40, 1024


def choose_sizes(shown: Tensor, state: Tensor) -> dict[str, int]:
    """`shown` and `state` are the features [N, F] of the observation and of the state."""
    shown, state = shown[:FRAMES], state[:FRAMES]
    hidden = state[:, ~screening.find_copies(state, shown)[0]] if state.shape[1] else state
    variances = torch.linalg.svdvals(hidden - hidden.mean(0)).square() / len(hidden)
    directions = int((variances > KEPT_VARIANCE).sum())
    least, most = DETAIL_SIZES
    return {
        "representation.detail_size": min(max(directions + SPARE, least), most),
        "belief.memory": 256 if directions > MANY_HIDDEN else 128,
        "belief.embedding": 128 if shown.shape[1] > MANY_SHOWN else 64,
    }
