"""The belief: a conditional VAE of the state code, given the history's context."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from believer.train.agent import losses
from believer.train.agent.belief import CodeBelief
from believer.train.agent.encoders import MLP
from believer.train.config.schema import BeliefConfig


class VAE(nn.Module):
    noise_size: int

    def forward(self, context: Tensor, noise: Tensor) -> CodeBelief:
        raise NotImplementedError

    def losses(
        self, context: Tensor, code: Tensor, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Per frame: the negative ELBO's `reconstruction` and `kl`, and the `mean`'s error."""
        raise NotImplementedError

    def start_from(self, codes: Tensor) -> None:
        """Prepare to learn a code of which `codes` [N, D] are a sample."""


class CategoricalVAE(VAE):
    """The latent takes one of K values, under a prior p(z | h) that the history sets.

    All K are decoded at once, so the belief needs no sampling, and its weights can tell 0.94 from
    0.985. The encoder q(z | φ, h) is Bayes' rule over those K, which makes the ELBO tight.
    """

    def __init__(self, context: int, code_size: int, config: BeliefConfig) -> None:
        super().__init__()
        self.noise_size = 0
        self.floor = config.std_floor
        self.sizes = [config.samples, code_size, code_size, config.samples * code_size]
        self.decoder = MLP(context, config.vae_layers, sum(self.sizes), gain=0.1)
        self.anchors = nn.Parameter(torch.zeros(config.samples, code_size))

    def _decode(self, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, shift, spread, offsets = self.decoder(context).split(self.sizes, 1)
        means = offsets.unflatten(1, self.anchors.shape) + self.anchors + shift[:, None]
        return logits, means, (spread + 0.2).square()

    def forward(self, context: Tensor, noise: Tensor) -> CodeBelief:
        logits, means, variance = self._decode(context)
        return CodeBelief(means, logits.softmax(1), variance)

    def losses(
        self, context: Tensor, code: Tensor, generator: torch.Generator
    ) -> dict[str, Tensor]:
        logits, means, variance = self._decode(context)
        log_prior, padded = logits.log_softmax(1), variance + self.floor**2
        surprise = losses.gaussian_nll(code[:, None], means, padded[:, None])  # [B, K]
        # At the exact posterior the ELBO is flat in q, so no gradient needs to pass through it.
        log_posterior = (log_prior - surprise).detach().log_softmax(1)
        posterior = log_posterior.exp()
        return {
            "reconstruction": (posterior * surprise).sum(1),
            "kl": (posterior * (log_posterior - log_prior)).sum(1),
            "mean": (CodeBelief(means, log_prior.exp(), variance).mean() - code).square().sum(1),
        }

    @torch.no_grad()
    def start_from(self, codes: Tensor) -> None:
        """Put the latent values on codes that lie far apart, so that each cluster has one."""
        distance = (codes - codes.mean(0)).square().sum(1)
        for anchor in self.anchors:
            anchor.copy_(codes[torch.multinomial(distance + 1e-12, 1)[0]])
            distance = torch.minimum(distance, (codes - anchor).square().sum(1))


class GaussianVAE(VAE):
    """The paper's: a standard normal latent, and K ancestral samples for a belief."""

    def __init__(self, context: int, code_size: int, config: BeliefConfig) -> None:
        super().__init__()
        self.floor, self.count = config.std_floor, config.samples
        self.sizes = [config.latent_size, code_size]
        self.noise_size = config.samples * sum(self.sizes)
        self.encoder = MLP(code_size + context, config.vae_layers, 2 * config.latent_size)
        self.decoder = MLP(config.latent_size + context, config.vae_layers, 2 * code_size)

    def _decode(self, context: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.decoder(torch.cat([latent, context], -1)).chunk(2, -1)
        return mean, functional.softplus(spread) + self.floor

    def forward(self, context: Tensor, noise: Tensor) -> CodeBelief:
        latent, jitter = noise.unflatten(1, (self.count, -1)).split(self.sizes, 2)
        mean, std = self._decode(context[:, None].expand(-1, self.count, -1), latent)
        weights = torch.full_like(mean[:, :, 0], 1 / self.count)
        return CodeBelief(mean + std * jitter, weights, torch.zeros_like(mean[:, 0]))

    def losses(
        self, context: Tensor, code: Tensor, generator: torch.Generator
    ) -> dict[str, Tensor]:
        encoded = self.encoder(torch.cat([code, context], 1))
        latent, kl = losses.bottleneck(encoded, generator)
        mean, std = self._decode(context, latent)
        from_prior, _ = self._decode(context, torch.zeros_like(latent))
        return {
            "reconstruction": losses.gaussian_nll(code, mean, std.square()),
            "kl": kl,
            "mean": (from_prior - code).square().sum(1),
        }


def make_vae(context: int, code_size: int, config: BeliefConfig) -> VAE:
    kinds = {"categorical": CategoricalVAE, "gaussian": GaussianVAE}
    return kinds[config.latent](context, code_size, config)
