"""Losses against numbers worked by hand."""

import math

import pytest
import torch
from torch import tensor

from believer.train.agent import losses


def test_kl_from_the_standard_normal():
    # ½(1 + 1 − 1 − 0) + ½(0 + 4 − 1 − 2 ln 2)
    kl = losses.gaussian_kl(tensor([1.0, 0.0]), tensor([1.0, 2.0]))
    assert kl.item() == pytest.approx(2 - math.log(2))


def test_gaussian_surprise():
    # ½(2² / 4 + ln 8π)
    nll = losses.gaussian_nll(tensor([3.0]), tensor([1.0]), tensor([4.0]))
    assert nll.item() == pytest.approx(2.11209, abs=1e-5)


def test_the_bottleneck_samples_from_the_gaussian_whose_kl_it_gives():
    encoded = tensor([[2.0, 1.0]]).expand(50_000, 2)  # σ = softplus(0) = ln 2
    sample, kl = losses.bottleneck(encoded, torch.Generator().manual_seed(0))
    assert (sample.mean().item(), sample.std().item()) == pytest.approx((2, 0.693), abs=0.01)
    assert kl[0].item() == pytest.approx(2.1067, abs=1e-3)
