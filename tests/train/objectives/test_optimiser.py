import pytest
import torch
from torch import nn

from believer.train.config.schema import Config
from believer.train.objectives.optimiser import MUON_STEP, Optimiser, orthogonalise


def optimiser_of(parameters, kind):
    return Optimiser(parameters, Config(task="any", frames=1, optimiser=kind, bfloat16=False))


def test_adam_is_torchs_own_after_clipping():
    ours, theirs = (nn.Parameter(torch.tensor([1.0, -2.0])) for _ in range(2))
    optimiser, reference = (
        optimiser_of([ours], "adam"),
        torch.optim.Adam([theirs], 0.1, (0.9, 0.99)),
    )
    for _ in range(3):
        optimiser.step({"size": ours.pow(4).sum(), "unused": ours.sum()}, {"size": 2}, rate=0.1)
        reference.zero_grad()
        (2 * theirs.pow(4).sum()).backward()
        nn.utils.clip_grad_norm_([theirs], 1)
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_muon_moves_every_direction_about_as_far_and_leaves_a_bias_to_adam():
    matrix, bias = nn.Parameter(torch.zeros(16, 16)), nn.Parameter(torch.zeros(1))
    loss = (matrix.diagonal() * torch.linspace(0.1, 1, 16)).sum() - bias.sum()
    optimiser_of([matrix, bias], "muon").step({"loss": loss}, {"loss": 1}, rate=0.1)
    assert (matrix.diagonal() / (-0.1 * MUON_STEP)).tolist() == pytest.approx([1] * 16, abs=0.35)
    assert torch.equal(matrix, matrix.diagonal().diag())
    assert bias.item() == pytest.approx(0.005)  # Adam's first step is its rate, which is capped.


@pytest.mark.parametrize("rank", [0, 2, 16])
@pytest.mark.parametrize("shape", [(16, 64), (16, 1000), (200, 16)])
def test_a_wide_matrix_is_orthogonalised_as_a_square_one_is(shape, rank):
    generator = torch.Generator().manual_seed(rank)
    left, right = (torch.randn(side, rank, generator=generator) for side in shape)
    matrix = left * torch.logspace(0, -3, rank) @ right.T
    padding = (0, max(shape) - shape[1], 0, max(shape) - shape[0])
    square = orthogonalise(nn.functional.pad(matrix, padding))
    expected = square[: shape[0], : shape[1]]
    torch.testing.assert_close(orthogonalise(matrix), expected, atol=2e-4, rtol=0)


def test_a_restored_optimiser_takes_the_same_next_step():
    first, second = (nn.Linear(16, 16) for _ in range(2))
    optimisers = [optimiser_of(layer.parameters(), "muon") for layer in (first, second)]

    def step(layer, optimiser):
        optimiser.step({"loss": layer(torch.eye(16)).square().sum()}, {"loss": 1}, rate=0.01)

    step(first, optimisers[0])
    second.load_state_dict(first.state_dict())
    optimisers[1].load(optimisers[0].state())
    for pair in zip((first, second), optimisers, strict=True):
        step(*pair)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
