"""Estimators against numbers worked by hand."""

import pytest
from torch import tensor

from believer.train.objectives import estimators


def test_advantages_stop_at_an_ending_and_bootstrap_a_truncation():
    # Step 1 is truncated with a final value of 4, and step 2 is terminal.
    result = estimators.advantages(
        reward=tensor([[1.0], [2.0], [3.0]]),
        value=tensor([[0.5], [1.0], [2.0]]),
        next_value=tensor([[1.0], [4.0], [0.0]]),
        ended=tensor([[False], [True], [True]]),
        discount=0.5,
        decay=0.8,
    )
    # δ = 1, 3, 1, and only the first step takes anything from its successor: 1 + 0.4 · 3.
    assert result[:, 0].tolist() == pytest.approx([2.2, 3.0, 1.0])


def test_the_surrogate_clips_only_what_would_gain():
    ratio, advantage = tensor([1.5, 1.5, 0.5, 0.5]), tensor([2.0, -2.0, 2.0, -2.0])
    loss = estimators.clipped_surrogate(ratio.log(), advantage, clip=0.2)
    assert loss.tolist() == pytest.approx([-2.4, 3.0, -1.0, 1.6])


def test_a_stale_action_is_weighted_by_how_much_likelier_it_has_become():
    today, played = tensor([0.1, 0.3, 0.9]).log(), tensor([0.2, 0.2, 0.2]).log()
    assert estimators.correction(today, played, most=2).tolist() == pytest.approx([0.5, 1.5, 2])


def test_a_traced_return_follows_play_as_far_as_its_trace():
    reward, next_value, next_played, trace = tensor(
        [[1, 2, 4], [10, 20, 40], [8, 16, 0], [0.5, 0, 1]]
    )[..., None]
    returns = estimators.traced_returns(reward, next_value, next_played, trace, discount=0.5)
    assert returns.flatten().tolist() == [1 + 0.5 * (10 + 0.5 * (12 - 8)), 12, 24]


def test_the_divergence_is_finite_however_unlikely_an_action_had_become():
    none, double, vast = estimators.divergence(tensor([1.0, 2.0, 1e30]).log() * 2).tolist()
    assert (none, double) == pytest.approx((0, 1.6137), abs=1e-4)
    assert 2e4 < vast < 3e4
