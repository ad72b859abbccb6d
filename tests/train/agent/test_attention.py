"""Attention over a sequence computes what its steps do."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from believer.train.agent.memory.attention import Attention


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 12), st.integers(1, 9), st.integers(0, 99))
def test_two_windows_equal_their_steps_across_resets(reach, window, seed):
    torch.manual_seed(seed)
    attention = Attention(5, reach)
    for parameter in attention.parameters():
        parameter.data.normal_(std=0.5)
    attention.lags_by_age.data /= 10
    attention.address[0].bias.data[-1] = -5  # So that the gate forgets.
    inputs, first = torch.randn(2 * window, 3, 5), torch.rand(2 * window, 3) < 0.2
    stepped = carried = torch.zeros(3, attention.memory_size)
    for part, begins in zip(inputs.chunk(2), first.chunk(2), strict=True):
        reads, carried = attention(part, carried, begins)
        for step in range(window):
            read, stepped = attention(part[step], stepped, begins[step])
            torch.testing.assert_close(read, reads[step], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(stepped, carried, atol=1e-4, rtol=1e-4)
