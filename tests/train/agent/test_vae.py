import pytest
import torch

from believer.train.agent.belief import CodeBelief
from believer.train.agent.vae import make_vae
from believer.train.config.schema import BeliefConfig


def test_moments_of_a_weighted_set():
    belief = CodeBelief(
        torch.tensor([[[0.0], [4.0]]]), torch.tensor([[0.75, 0.25]]), torch.ones(1, 1)
    )
    assert [moment.item() for moment in belief.moments()] == [1, 2]  # 0.75 + 2.25 + 1 = 2²
    told = belief.reveal(torch.tensor([[4.0]]), torch.tensor([True]))
    assert [moment.item() for moment in told.moments()] == [4, 0]


def test_the_categorical_elbo_is_the_log_likelihood_of_the_belief():
    torch.manual_seed(0)
    vae, context, code = make_vae(5, 3, BeliefConfig()), torch.randn(6, 5), torch.randn(6, 3)
    vae.start_from(torch.randn(20, 3))
    terms, belief = vae.losses(context, code, torch.Generator()), vae(context, context[:, :0])
    std = (belief.variance + BeliefConfig().std_floor ** 2).sqrt()[:, None]
    each = torch.distributions.Normal(belief.samples, std).log_prob(code[:, None]).sum(2)
    exact = -(each + belief.weights.log()).logsumexp(1)
    assert (terms["reconstruction"] + terms["kl"]).tolist() == pytest.approx(exact.tolist(), 1e-4)
