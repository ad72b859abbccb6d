"""Gaussian encodings and their losses, as pure functions."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def gaussian_kl(mean: Tensor, std: Tensor) -> Tensor:
    """KL(N(μ, σ²) ‖ N(0, 1)) = ½ Σ (μ² + σ² − 1 − 2 log σ), over the last axis."""
    return 0.5 * (mean.square() + std.square() - 1 - 2 * std.log()).sum(-1)


def gaussian_nll(value: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """−log N(x; μ, σ²) = ½ Σ ((x − μ)² / σ² + log 2πσ²), over the last axis."""
    distance = ((value - mean).square() * variance.reciprocal()).sum(-1)
    return 0.5 * (distance + (2 * math.pi * variance).log().sum(-1))


def gaussian(encoded: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation that a network's output [..., 2D] stands for."""
    mean, spread = encoded.chunk(2, -1)
    return mean, functional.softplus(spread - 1) + 1e-4


def bottleneck(encoded: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """A reparameterised sample and the KL of a Gaussian encoding [B, 2D].

    The variational information bottleneck of Alemi et al. (2017).
    """
    mean, std = gaussian(encoded)
    noise = torch.randn(mean.shape, generator=generator, device=mean.device)
    return mean + std * noise, gaussian_kl(mean, std)
