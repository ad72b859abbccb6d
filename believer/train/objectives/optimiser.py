"""One gradient step on weighted losses, with state that a checkpoint can hold."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from believer.train.agent.captured import captured
from believer.train.config.schema import Config
from believer.train.data.records import with_prefix
from believer.train.run.process import uses_bfloat16

MIN_SIDE = 16  # A thinner matrix, such as an output layer, is left to Adam.
WIDE = 4  # Columns for each row.
MOMENTUM = 0.9
MUON_STEP = 2.3  # For a 128 x 128 matrix, this moves each entry about as far as Adam would.
MAX_ADAM_RATE = 5e-3  # Beside Muon, whose rates would throw a bias about.
_ADAM: dict[str, Any] = {
    "beta1": MOMENTUM,
    "beta2": 0.99,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1, by Newton-Schulz iteration (Jordan et al., 2024)."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    # Each step multiplies by a square matrix, so for a wide one it is cheaper to gather those
    # first. That squares the rounding error, which bfloat16 cannot bear.
    gathers = matrix.shape[1] >= WIDE * len(matrix) and matrix.dtype == torch.float32
    gram, product = matrix @ matrix.T, None
    for is_last in (False, False, False, True):
        step = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        if gathers:
            step.diagonal().add_(3.4445)
            product = step if product is None else step @ product
            gram = gram if is_last else step @ gram @ step
        else:
            matrix = torch.addmm(matrix, step, matrix, beta=3.4445)
            gram = gram if is_last else matrix @ matrix.T
    return matrix if product is None else product @ matrix


@captured
def _orthogonalise_each(*matrices: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(orthogonalise, matrices))


class Optimiser:
    """Adam, or Muon on the weight matrices and Adam on the rest.

    torch's own Muon takes no convolution, and is slow on processors without bfloat16.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], config: Config) -> None:
        self.parameters = [
            parameter for parameter in parameters if parameter.requires_grad and parameter.numel()
        ]
        self.momenta = {
            parameter: torch.zeros_like(parameter)
            for parameter in self.parameters
            if config.optimiser == "muon"
            and parameter.ndim >= 2
            and min(len(parameter), parameter[0].numel()) >= MIN_SIDE
        }
        self.others = [parameter for parameter in self.parameters if parameter not in self.momenta]
        # torch.optim.Adam would keep these, but it spends a second on importing torch's compiler.
        self.moments = [
            {
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
                "step": parameter.new_zeros(()),
            }
            for parameter in self.others
        ]
        device = self.parameters[0].device
        self.bfloat16 = uses_bfloat16(config, device)
        # Enter this to compute the losses.
        self.precision = torch.autocast(device.type, torch.bfloat16, enabled=self.bfloat16)

    def step(self, losses: Mapping[str, Tensor], weights: Mapping[str, float], rate: float) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        terms = [weight * losses[name] for name, weight in weights.items() if weight]
        torch.stack(terms).sum().backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        with torch.no_grad():
            self._adam(min(rate, MAX_ADAM_RATE) if self.momenta else rate)
            self._muon(rate)

    def _adam(self, rate: float) -> None:
        pairs = zip(self.others, self.moments, strict=True)
        rows = [(p, p.grad, *moments.values()) for p, moments in pairs if p.grad is not None]
        parameters, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
        adam(parameters, gradients, means, squares, [], steps, lr=rate, **_ADAM)

    def _muon(self, rate: float) -> None:
        pushes = {}
        for parameter, momentum in self.momenta.items():
            if (gradient := parameter.grad) is not None:
                momentum.lerp_(gradient, 1 - MOMENTUM)
                nesterov = gradient.lerp_(momentum, MOMENTUM).flatten(1)
                pushes[parameter] = nesterov.bfloat16() if self.bfloat16 else nesterov
        directions = _orthogonalise_each(*pushes.values()) if pushes else ()
        for parameter, direction in zip(pushes, directions, strict=True):
            # A step moves a layer's outputs by the same amount whatever its shape.
            scale = MUON_STEP * max(1, len(direction) / direction.shape[1]) ** 0.5
            parameter.add_(direction.reshape(parameter.shape), alpha=-rate * scale)

    def state(self) -> dict[str, Tensor]:
        state = with_prefix("muon", dict(enumerate(self.momenta.values())))
        for at, moments in enumerate(self.moments):
            state |= with_prefix(f"adam.{at}", moments)
        return state

    def load(self, saved: Mapping[str, Tensor]) -> None:
        state = self.state()
        for name, tensor in saved.items():
            state[name].copy_(tensor)
