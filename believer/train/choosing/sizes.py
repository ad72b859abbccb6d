"""Sizes that suit how much the state hides."""

import torch
from torch import Tensor

from believer.train.config.schema import Choice

FRAMES = 2048
KEPT_VARIANCE = 0.1  # The bottleneck drops a direction of the state that has less.
SPARE, DETAIL_SIZES = 4, (8, 24)  # Some to spare, for what random play has not shown.
MANY_HIDDEN, MANY_SHOWN = 40, 1024


def choose_sizes(hidden: Tensor, shown: int) -> Choice:
    """`hidden` [N, H] are the state's hidden features, and the observation has `shown` features."""
    hidden = hidden[:FRAMES]
    variances = torch.linalg.svdvals(hidden - hidden.mean(0)).square() / len(hidden)
    directions = int((variances > KEPT_VARIANCE).sum())
    least, most = DETAIL_SIZES
    detail = max(directions + SPARE, least)  # Where it would not fit, the estimate serves alone.
    return Choice(
        f"The state hides about {directions} independent number(s)",
        {
            "representation.detail_size": detail if detail <= most else 0,
            "belief.memory": 256 if directions > MANY_HIDDEN else 128,
            "belief.context": [256 if directions > MANY_HIDDEN else 128],
            "belief.embedding": 128 if shown > MANY_SHOWN else 64,
        },
    )
