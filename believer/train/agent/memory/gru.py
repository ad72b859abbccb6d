"""A GRU whose memory is cleared wherever an episode begins, even inside a sequence.

torch's own GRU cannot reset part of a batch midway, and autograd through a Python loop spends its
time on bookkeeping. So a sequence runs the same cell as a single step, and has its own backward.
"""

from typing import Any

import torch
from torch import Tensor, nn

from believer.train.agent.captured import captured

LARGE = 128  # Units. From here, a step's product is faster in bfloat16.


def _product(values: Tensor, weight: Tensor) -> Tensor:
    """In the precision of the `weight`, with a result in that of the `values`."""
    if values.dtype == weight.dtype:
        return values @ weight
    return (values.to(weight.dtype) @ weight).to(values.dtype)


def cell(inputs: Tensor, memory: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    """One step. `inputs` [B, 3H] are already projected. Returns the new memory first."""
    size = weight.shape[0]
    recurrent = _product(memory, weight)
    gates = torch.sigmoid(inputs[:, : 2 * size] + recurrent[:, : 2 * size])
    reset, keep = gates[:, :size], gates[:, size:]
    recalled = recurrent[:, 2 * size :]
    # tanh(x / 2), by way of the sigmoid, which torch computes many times faster on a CPU.
    candidate = 2 * torch.sigmoid(torch.addcmul(inputs[:, 2 * size :], reset, recalled)) - 1
    return torch.addcmul(candidate, keep, memory - candidate), gates, recalled, candidate


@captured
def _forward(inputs: Tensor, memory: Tensor, weight: Tensor, goes_on: Tensor) -> tuple[Tensor, ...]:
    """Each step's new memory, and then what `_backward` needs."""
    steps = []
    for step_inputs, step_goes_on in zip(inputs, goes_on, strict=True):
        before = memory * step_goes_on
        memory, *inner = cell(step_inputs, before, weight)
        steps.append((memory, before, *inner))
    return tuple(torch.stack(column) for column in zip(*steps, strict=True))


@captured
def _backward(upstream: Tensor, *saved: Tensor) -> tuple[Tensor, ...]:
    """The gradients of the inputs, the first memory and the weight."""
    weight, goes_on, before, gates, recalled, candidate = saved
    reset, keep = gates.chunk(2, 2)
    # Each pre-activation's gradient is the new memory's gradient times one of these slopes.
    candidate_slope = (1 - keep) * (1 - candidate.square()) * 0.5
    recalled_slope = candidate_slope * reset
    reset_slope = recalled_slope * recalled * (1 - reset)
    keep_slope = (before - candidate) * keep * (1 - keep)
    recurrent = torch.stack([reset_slope, keep_slope, recalled_slope], 2)  # [T, B, 3, H]

    total, transposed = upstream.clone(), weight.T.contiguous()
    carried = torch.zeros_like(total[0])
    for step in reversed(range(len(total))):
        gradient = total[step].add_(carried)
        through_gates = recurrent[step].mul_(gradient[:, None]).flatten(1)
        carried = _product(through_gates, transposed).addcmul_(gradient, keep[step])
        carried *= goes_on[step]

    before, slopes = (each.flatten(0, 1).to(weight.dtype) for each in (before, recurrent))
    for_weight = before.T @ slopes.flatten(1)
    recurrent[:, :, 2] = candidate_slope * total
    return recurrent.flatten(2), carried, for_weight


class _Sequence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, memory: Tensor, weight: Tensor, goes_on: Tensor
    ) -> Tensor:
        memories, *saved = _forward(inputs, memory, weight, goes_on)
        ctx.save_for_backward(weight, goes_on, *saved)
        return memories

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *_backward(gradients[0], *ctx.saved_tensors), None


class GRU(nn.Module):
    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, 3 * size)
        self.weight = nn.Parameter(torch.randn(size, 3 * size) * 0.5 / size**0.5)
        with torch.no_grad():
            nn.init.normal_(self.project.weight, std=inputs**-0.5)
            # Units begin with time scales from one step to about fifty.
            self.project.bias[size : 2 * size] = torch.linspace(-1, 4, size)

    def forward(self, inputs: Tensor, memory: Tensor, first: Tensor) -> Tensor:
        """One step, with `inputs` [B, I] and `first` [B], or a sequence, with T before both."""
        projected, weight = self.project(inputs), self.weight
        if projected.dtype == memory.dtype:
            return _run(projected, memory, weight, first)
        # The gates and the memory stay in float32, or a long memory would round away.
        rounded = weight.to(projected.dtype) if len(weight) >= LARGE else weight
        with torch.autocast(memory.device.type, enabled=False):
            return _run(projected.to(memory.dtype), memory, rounded, first)


def _run(projected: Tensor, memory: Tensor, weight: Tensor, first: Tensor) -> Tensor:
    if first.ndim == 1:
        return cell(projected, memory.masked_fill(first[:, None], 0), weight)[0]
    return _Sequence.apply(projected, memory, weight, (~first[..., None]).to(memory.dtype))
