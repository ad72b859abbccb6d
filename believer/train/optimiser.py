"""One gradient step on weighted losses, with state that a checkpoint can hold."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from believer.train.config import Config
from believer.train.process import uses_bfloat16

MIN_SIDE = 16  # A thinner matrix, such as an output layer, is left to Adam.
MOMENTUM = 0.9
MUON_STEP = 2.3  # For a 128 x 128 matrix, this moves each entry about as far as Adam would.
MAX_ADAM_RATE = 5e-3  # Beside Muon, whose rates would throw a bias about.


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1, by Newton-Schulz iteration (Jordan et al., 2024)."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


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
        self.adam = torch.optim.Adam(self.others, betas=(MOMENTUM, 0.99), fused=True)
        self.caution = 1.0  # A factor on the rate, for the owner to adapt.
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
        self.adam.param_groups[0]["lr"] = min(rate, MAX_ADAM_RATE) if self.momenta else rate
        self.adam.step()
        for parameter, momentum in self.momenta.items():
            if (gradient := parameter.grad) is not None:
                nesterov = gradient.lerp_(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM).flatten(
                    1
                )
                direction = orthogonalise(nesterov.bfloat16() if self.bfloat16 else nesterov)
                # A step moves a layer's outputs by the same amount whatever its shape.
                scale = MUON_STEP * max(1, len(direction) / direction.shape[1]) ** 0.5
                parameter.data.add_(direction.reshape(parameter.shape), alpha=-rate * scale)

    def state(self) -> dict[str, Tensor]:
        state = {f"muon.{at}": momentum for at, momentum in enumerate(self.momenta.values())}
        state["caution"] = torch.tensor(self.caution)
        for at, entries in self.adam.state_dict()["state"].items():
            state |= {f"adam.{at}.{name}": tensor for name, tensor in entries.items()}
        return state

    def load(self, state: Mapping[str, Tensor]) -> None:
        self.caution = state["caution"].item()
        for at, momentum in enumerate(self.momenta.values()):
            momentum.copy_(state[f"muon.{at}"])
        entries: dict[int, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            if key.startswith("adam."):
                _, number, name = key.split(".")
                entries.setdefault(int(number), {})[name] = tensor
        self.adam.load_state_dict(self.adam.state_dict() | {"state": entries})
