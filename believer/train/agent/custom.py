"""The user's own observation encoder, from `--encoder file.py:callable`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from believer.envs.discovery.naming import find_callable
from believer.envs.discovery.spaces import space_of
from believer.errors import BelieverError
from believer.spec import Field
from believer.train.data.records import to_tensor


class CustomEncoder(nn.Module):
    """`callable(observation_space)` returns a module that maps a batch of observations, nested as
    the environment nests them, to [B, size].
    """

    def __init__(self, name: str, fields: Sequence[Field]) -> None:
        super().__init__()
        self.paths = [field.path for field in fields]
        make = find_callable(name)
        space = _nest(self.paths, [space_of(field) for field in fields], spaces.Dict, spaces.Tuple)
        lowest = [np.clip(np.zeros((2, *f.shape)), *f.bounds()).astype(f.dtype) for f in fields]
        try:
            self.module = make(space)
            # Dropout and batch statistics would make training differ from deployment.
            self.module.eval()
            output = self([to_tensor(array, torch.device("cpu")) for array in lowest])
        except Exception as error:
            raise BelieverError(f"the encoder {name} failed: {error!r}") from error
        if output.ndim != 2 or len(output) != 2:
            shape = list(output.shape)
            raise BelieverError(f"the encoder {name} gave {shape} for a batch of 2, not [2, size]")
        self.size = output.shape[1]

    def forward(self, arrays: Sequence[Tensor]) -> Tensor:
        return self.module(_nest(self.paths, arrays, dict, tuple)).float()


def _nest(
    paths: Sequence[tuple[str | int, ...]],
    leaves: Sequence[Any],
    mapping: Callable[[dict], Any],
    sequence: Callable[[list], Any],
) -> Any:
    if not paths[0]:
        return leaves[0]
    parts = {}
    for key in dict.fromkeys(path[0] for path in paths):
        inside = [at for at, path in enumerate(paths) if path[0] == key]
        below = [paths[at][1:] for at in inside]
        parts[key] = _nest(below, [leaves[at] for at in inside], mapping, sequence)
    return mapping(parts) if isinstance(paths[0][0], str) else sequence(list(parts.values()))
