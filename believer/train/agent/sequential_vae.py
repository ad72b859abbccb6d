"""The sequential VAE baseline: a latent learned by predicting observations and rewards."""

import torch
from torch import Tensor, nn

from believer.train.agent import losses
from believer.train.agent.belief import CodeBelief
from believer.train.agent.encoders import MLP
from believer.train.config.schema import BeliefConfig


class SequentialVAE(nn.Module):
    """z ~ q(z | h) rebuilds o and, with a, predicts r, the next o and the next z's prior."""

    noise_size = 0

    def __init__(self, context: int, features: int, actions: int, config: BeliefConfig) -> None:
        super().__init__()
        size, layers = config.latent_size, [config.memory]
        self.sizes = [2 * size, features, 1]
        self.posterior = MLP(context, (), 2 * size)
        self.rebuild = MLP(size, layers, features, gain=0.1)
        self.predict = MLP(size + actions, layers, sum(self.sizes), gain=0.1)
        self.reward_std = nn.Buffer(torch.ones(()))

    def forward(self, context: Tensor, noise: Tensor) -> CodeBelief:
        """The latent's mean, which is what the policy sees."""
        return CodeBelief.certain(self.posterior(context).chunk(2, -1)[0])

    def losses(
        self,
        context: Tensor,
        features: Tensor,
        action: Tensor,
        reward: Tensor,
        first: Tensor,
        counted: Tensor,
        generator: torch.Generator,
    ) -> dict[str, Tensor]:
        """Every argument is [T, B, ...]. Each loss is a mean, of zero where not `counted`."""
        encoded = self.posterior(context)
        latent, opening_kl = losses.bottleneck(encoded, generator)
        prior, next_features, next_reward = self.predict(torch.cat([latent, action], 2)).split(
            self.sizes, 2
        )
        (mean, std), (prior_mean, prior_std) = map(losses.gaussian, (encoded[1:], prior[:-1]))
        kl = losses.gaussian_kl((mean - prior_mean) / prior_std, std / prior_std)
        missed = (next_features[:-1] - features[1:]).square().sum(2)
        return {
            "kl": (torch.where(first[1:], opening_kl[1:], kl) * counted[1:]).mean(),
            "observation": ((self.rebuild(latent) - features).square().sum(2) * counted).mean(),
            "next_observation": (missed * (counted & ~first)[1:]).mean(),
            "reward": ((next_reward[..., 0] - reward / self.reward_std).square() * counted).mean(),
        }
