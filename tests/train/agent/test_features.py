import numpy as np
import pytest
import torch
from gymnasium import spaces

from believer.envs.discovery.spaces import fields_of
from believer.train.agent.encoders import Encoder, tell_readings
from believer.train.agent.features import fit_features
from believer.train.config.schema import InputConfig


def fitted(space, sample, asked=None):
    return fit_features(fields_of(space, "observation"), [sample], True, {"observation": asked})


def encoded(space, sample, asked=None):
    encoder = Encoder(fitted(space, sample, asked), InputConfig(), 8)
    encoder.fit([sample])
    return encoder([sample])


@pytest.mark.parametrize(
    ("scale", "offset"),
    [(1e-7, 0), (1, 0), (1e7, 0), (10, 1e4), (1e-3, 1.7e9), (1e30, 0), (1e-30, 0)],
)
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


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 2**62, (1,), np.int64),
        spaces.MultiDiscrete([5], start=[10**9]),
        spaces.MultiDiscrete([10**12]),
    ],
    ids=str,
)
def test_large_integers_that_differ_by_one_are_told_apart(space):
    base = 17 * 10**17 if isinstance(space, spaces.Box) else 10**9
    sample = base + torch.arange(100)[:, None] % 5
    assert torch.pdist(encoded(space, sample)[:5]).min() > 0.1


@pytest.mark.parametrize(
    "space",
    [spaces.Discrete(6000), spaces.MultiDiscrete([3000] * 2), spaces.MultiDiscrete([9] * 400)],
)
def test_no_two_values_of_a_large_space_read_alike(space):
    field, rng = fields_of(space, "observation")[0], torch.Generator().manual_seed(0)
    sample = torch.randint(field.choices()[0], (300, *field.shape), generator=rng)
    encoder = Encoder(fitted(space, sample), InputConfig(), 8)
    every = sample[:1].repeat(field.choices()[0], *[1] * len(field.shape))
    every.view(len(every), -1)[:, 0] = torch.arange(len(every))
    assert len(encoder([every]).unique(dim=0)) == len(every)


def test_categories_that_find_no_room_are_reported():
    sample = torch.zeros(100, 100, dtype=torch.uint8)
    sample[::2, 0] = 1
    features = fitted(spaces.Box(0, 9, (100,), np.uint8), sample)
    with pytest.warns(UserWarning, match="read alike"):
        features.adapt([sample + 2], 0.1)


def table(scale):
    values = torch.rand(50, 24, 24)
    values[:, :, 3] *= scale
    return values


@pytest.mark.parametrize(
    ("low", "sample", "asked", "told"),
    [
        (0, table(1), None, "an image"),
        (0, table(1e6), None, "numbers"),
        (-np.inf, table(1), None, "numbers"),
        (0, table(1), "numbers", "numbers"),
        (0, table(1e6), "image", "an image (with some rows or columns too faint to see)"),
        (0, torch.rand(5, 27, 24), None, "an image (but for its last 3 row(s) and 0 column(s))"),
        (0, torch.rand(50, 2).round(), "categories", "categories"),
    ],
)
def test_how_a_field_is_read_and_told(low, sample, asked, told):
    features = fitted(spaces.Box(low, np.inf, sample.shape[1:]), sample, asked)
    said = tell_readings("observation", features, [sample], InputConfig())
    assert said == [f"observation as {told}"]


def test_a_faint_channel_of_an_image_counts_as_much_as_the_others():
    image, results = torch.rand(6, 24, 24, 2).double(), []
    image[0, 0, 0], image[0, 0, 1] = 0, 1
    for sample in (image, image * torch.tensor([255, 0.01]) + torch.tensor([0, 1e9])):
        torch.manual_seed(0)
        results.append(encoded(spaces.Box(0, np.inf, (24, 24, 2), np.float64), sample))
    torch.testing.assert_close(*results, atol=1e-3, rtol=0)
