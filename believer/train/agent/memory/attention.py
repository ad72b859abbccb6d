"""Gated linear attention (Katharopoulos et al., 2020; Yang et al., 2024), with a fixed state.

A head keeps a matrix S_t = g_t S_{t-1} + k_t v_tᵀ, and reads q_tᵀ S_t. Its keys come from what a
step showed, so it recalls and counts by content. The *tape* is a head whose keys are positions: its
rows move back by one at each step, so a query picks a step by how long ago it was. A sequence is
computed in parallel, as a masked product of queries and keys.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from believer.train.agent.encoders import MLP

KEYS, VALUES = 32, 32
TAPE_VALUES, TAPE_READS = 8, 4  # With fewer reads, all may settle on the wrong steps.
SHARPNESS = 4  # Lets a query settle on one key within a few hundred updates.
LAG_SHARPNESS, AGE_SHARPNESS = 2, 28  # Likewise. Each age's own row moves in smaller steps.
SLOWEST_FORGETTING = 1e-3
QUIET = 0.25  # Of what is read by content, which is a sum over many steps.


class Attention(nn.Module):
    """Memory is the matrix, the tape with its newest row last, and the steps so far."""

    size = VALUES + TAPE_READS * TAPE_VALUES

    def __init__(self, inputs: int, reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.parts = [KEYS * VALUES, reach * TAPE_VALUES, 1]
        self.memory_size = sum(self.parts)
        self.address = MLP(inputs, (), 2 * KEYS + 1, gain=0.3)
        self.values = MLP(inputs, (), VALUES + TAPE_VALUES)
        self.lags = nn.Linear(inputs, TAPE_READS * reach)
        self.lags_by_age = nn.Parameter(torch.zeros(reach + 1, TAPE_READS * reach))
        nn.init.normal_(self.lags.weight, std=0.1 / inputs**0.5)
        nn.init.zeros_(self.lags.bias)

    def forward(self, inputs: Tensor, memory: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """One step, with `inputs` [B, I] and `first` [B], or a sequence, with T before both."""
        lags = self.lags(inputs).float()
        with torch.autocast(memory.device.type, enabled=False):
            inputs = inputs.float()
            query, key, gate = self.address(inputs).split([KEYS, KEYS, 1], -1)
            query, key = ((SHARPNESS * each).softmax(-1) for each in (query, key))
            gate = (1 - SLOWEST_FORGETTING) * (gate + 6).sigmoid()
            given = (query, key, gate, *self.values(inputs).split([VALUES, TAPE_VALUES], -1), lags)
            if first.ndim == 1:
                return self._step(memory.masked_fill(first[:, None], 0), *given)
            return self._sequence(memory, first.T, *(each.transpose(0, 1) for each in given))

    def _weights(self, lags: Tensor, age: Tensor) -> Tensor:
        """Over the tape's rows, [..., TAPE_READS, reach]."""
        lags = LAG_SHARPNESS * lags + AGE_SHARPNESS * functional.embedding(age, self.lags_by_age)
        return lags.unflatten(-1, (TAPE_READS, self.reach)).softmax(-1)

    def _step(self, memory: Tensor, *given: Tensor) -> tuple[Tensor, Tensor]:
        query, key, gate, value, written, lags = given
        matrix, tape, age = memory.split(self.parts, 1)
        matrix = (gate * matrix).unflatten(1, (KEYS, VALUES)) + key[:, :, None] * value[:, None]
        tape = torch.cat([tape[:, TAPE_VALUES:], written], 1)
        by_position = self._weights(lags, age[:, 0].long()) @ tape.unflatten(1, (self.reach, -1))
        read = [QUIET * (query[:, None] @ matrix)[:, 0], by_position.flatten(1)]
        kept = [matrix.flatten(1), tape, (age + 1).clamp(max=self.reach)]
        return torch.cat(read, 1), torch.cat(kept, 1)

    def _sequence(self, memory: Tensor, first: Tensor, *given: Tensor) -> tuple[Tensor, Tensor]:
        """Here tensors are [B, T, ...]."""
        query, key, gate, value, written, lags = given
        matrix, tape, age = memory.split(self.parts, 1)
        steps, reach = first.shape[1], self.reach
        time = torch.arange(steps, device=first.device)
        began = torch.where(first, time, -age.long()).cummax(1).values  # The episode's first step.
        age = (time - began).clamp(max=reach)

        kept = gate.log().cumsum(1)  # [B, T, 1]
        unseen = (time > time[:, None]) | (time < began[..., None])
        decay = (kept - kept.mT).masked_fill(unseen, -torch.inf).exp()  # [B, now, then]
        carried = kept.exp() * (first.cumsum(1) == 0)[..., None]
        matrix = matrix.unflatten(1, (KEYS, VALUES))
        by_content = (query @ key.mT * decay) @ value + (carried * query) @ matrix
        matrix = carried[:, -1:] * matrix + (key.mT * decay[:, -1:]) @ value

        tape = torch.cat([tape.unflatten(1, (reach, -1))[:, 1:], written], 1)
        own = (
            torch.arange(reach - 1, -1, -1, device=first.device) <= age[..., None]
        )  # [B, T, reach]
        weights = (self._weights(lags, age) * own[:, :, None]).transpose(1, 2)
        # Shift each step's row one further to the right, by reading a padded matrix more narrowly.
        band = (
            functional.pad(weights, (0, steps)).flatten(2)[..., :-steps].unflatten(2, (steps, -1))
        )
        by_position = (band @ tape[:, None]).transpose(1, 2).flatten(2)
        tape = tape[:, -reach:] * own[:, -1, :, None]

        read = torch.cat([QUIET * by_content, by_position], 2).transpose(0, 1)
        count = (age[:, -1:] + 1).clamp(max=reach)
        return read, torch.cat([matrix.flatten(1), tape.flatten(1), count], 1)
