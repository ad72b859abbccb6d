import numpy as np
import pytest
import torch
from gymnasium import spaces

from believer.envs.discovery.spaces import fields_of
from believer.train.agent.encoders import Encoder
from believer.train.agent.features import fit_features
from believer.train.config.schema import InputConfig


def fitted(space, sample):
    return fit_features(fields_of(space, "observation"), [sample], standardise=True)


@pytest.mark.parametrize(("scale", "offset"), [(1e-7, 0), (1, 0), (1e7, 0), (10, 1e4)])
def test_quantities_come_out_standard_at_any_scale(scale, offset):
    sample = torch.randn(1000, 3, dtype=torch.double) * scale + offset
    result = fitted(spaces.Box(-np.inf, np.inf, (3,), np.float64), sample)([sample])
    assert result.mean(0).tolist() == pytest.approx([0] * 3, abs=0.01)
    assert result.std(0).tolist() == pytest.approx([1] * 3, abs=0.01)


def test_a_category_that_random_play_never_met_becomes_visible():
    sample = torch.zeros(100, 10, 10, dtype=torch.uint8)
    sample[::2, 0, 0] = 1
    features = fitted(spaces.Box(0, 255, (10, 10), np.uint8), sample)
    later = sample[:3].clone()
    later[:, 0, 0], later[1, 5, 5], later[2, 5, 5] = 0, 7, 8
    assert len(features([later]).unique(dim=0)) == 1
    before = features([sample])
    features.adapt([later], 0.1)
    assert len(features([later]).unique(dim=0)) == 3
    assert torch.equal(features([sample]), before)


def test_channels_first_and_last_are_the_same_image():
    image = torch.randint(256, (4, 3, 32, 40), dtype=torch.uint8)
    results = []
    for sample in (image, image.permute(0, 2, 3, 1)):
        torch.manual_seed(0)
        space = spaces.Box(0, 255, sample.shape[1:], np.uint8)
        results.append(Encoder(fitted(space, sample), InputConfig(), 8)([sample]))
    assert results[0].std() > 0
    torch.testing.assert_close(*results)
