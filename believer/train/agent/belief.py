"""What the policy is told of the history, and how it reads that."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from believer.train.agent.encoders import MLP


class CodeBelief(NamedTuple):
    """A weighted set of samples of the state code."""

    samples: Tensor  # [B, K, D]
    weights: Tensor  # [B, K], summing to 1
    variance: Tensor  # [B, D], around each sample

    @classmethod
    def certain(cls, summary: Tensor) -> CodeBelief:
        """How a method without a belief hands its memory's `summary` [B, D] to the policy."""
        return cls(
            summary[:, None], summary.new_ones(summary.shape[0], 1), torch.zeros_like(summary)
        )

    def mean(self) -> Tensor:
        return (self.weights[..., None] * self.samples).sum(1)

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation, each [B, D]."""
        mean = self.mean()
        between = (self.weights[..., None] * (self.samples - mean[:, None]).square()).sum(1)
        return mean, (between + self.variance).sqrt()

    def reveal(self, code: Tensor, lanes: Tensor) -> CodeBelief:
        """An oracle belief in the chosen `lanes` [B]: every sample is the true `code` [B, D]."""
        samples = torch.where(lanes[:, None, None], code[:, None], self.samples)
        return CodeBelief(samples, self.weights, self.variance.masked_fill(lanes[:, None], 0))


class Unchanged(nn.Module):
    """Hands the memory's context to the policy as it is, so that returns can train the memory."""

    noise_size = 0

    def forward(self, context: Tensor, noise: Tensor) -> CodeBelief:
        return CodeBelief.certain(context)


class Moments(nn.Identity):
    """The set encoding with nothing to learn: the samples' mean and spread."""

    def __init__(self, code_size: int) -> None:
        super().__init__()
        self.size = 2 * code_size

    def pack(self, belief: CodeBelief) -> Tensor:
        """What is read of a belief. PPO stores this, and treats it as part of the state."""
        return torch.cat(belief.moments(), 1)

    def total_variance(self, packed: Tensor) -> Tensor:
        """Summed over the code, [B]."""
        return packed[:, self.size // 2 :].square().sum(1)


class Summary(nn.Identity):
    """For a method without a belief: its one sample as it is."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def pack(self, belief: CodeBelief) -> Tensor:
        return belief.samples[:, 0]


class DeepSet(nn.Module):
    """W_agg(Σ w_k W_enc(u_k)), the paper's set encoding."""

    def __init__(self, code_size: int, layers: tuple[int, ...]) -> None:
        super().__init__()
        self.encode = MLP(code_size, layers[:-1])
        # W_enc's last layer is linear, so it can be applied once, after the sum.
        self.finish = MLP(self.encode.size, (), layers[-1])
        self.aggregate = MLP(layers[-1], layers)
        self.size = layers[-1]

    def pack(self, belief: CodeBelief) -> Tensor:
        return torch.cat([belief.weights[..., None], belief.samples], 2)

    def total_variance(self, packed: Tensor) -> Tensor:
        between_samples = CodeBelief(packed[..., 1:], packed[..., 0], packed.new_zeros(()))
        return between_samples.moments()[1].square().sum(1)

    def forward(self, packed: Tensor) -> Tensor:
        pooled = packed[:, None, :, 0] @ self.encode(packed[..., 1:].contiguous())
        return self.aggregate(self.finish(pooled[:, 0]))


SetEncoding = Moments | Summary | DeepSet
