import torch

from believer.train.agent.memory.gru import GRU, LARGE


def test_a_sequence_has_the_values_and_gradients_of_its_steps():
    torch.manual_seed(0)
    gru = GRU(3, 4).double()
    inputs = torch.randn(7, 5, 3, dtype=torch.double, requires_grad=True)
    start = torch.randn(5, 4, dtype=torch.double, requires_grad=True)
    first, weights = torch.rand(7, 5) < 0.3, torch.randn(7, 5, 4, dtype=torch.double)

    steps = [start]
    for step_inputs, step_first in zip(inputs, first, strict=True):
        steps.append(gru(step_inputs, steps[-1], step_first))
    results = [
        (
            memories,
            *torch.autograd.grad((memories * weights).sum(), [inputs, start, *gru.parameters()]),
        )
        for memories in (torch.stack(steps[1:]), gru(inputs, start, first))
    ]
    torch.testing.assert_close(*results)


def test_nothing_survives_the_start_of_an_episode():
    gru, inputs, first = GRU(3, 4), torch.randn(2, 3), torch.tensor([True, True])
    blank, poisoned = torch.zeros(2, 4), torch.full((2, 4), torch.nan)
    assert torch.equal(gru(inputs, poisoned, first), gru(inputs, blank, first))


def test_bfloat16_products_stay_near_float32_over_a_long_sequence():
    torch.manual_seed(0)
    gru, inputs = GRU(8, LARGE), torch.randn(200, 4, 8)
    start, first = torch.randn(4, LARGE).tanh(), torch.zeros(200, 4, dtype=torch.bool)
    results = []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            memories = gru(inputs, start, first)
        results.append((memories, *torch.autograd.grad(memories.square().sum(), gru.weight)))
    for exact, rounded in zip(*results, strict=True):
        assert rounded.dtype == torch.float32
        assert 0 < (rounded - exact).norm() < 0.02 * exact.norm()
