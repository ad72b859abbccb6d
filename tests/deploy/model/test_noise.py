from statistics import NormalDist

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from believer.deploy.model.noise import Noise, lane_keys, mix


def draws(seed, lanes, step, size=6):
    return Noise(size)(lane_keys(seed, lanes), np.full(lanes, step, np.uint64))


def test_mix_gives_the_first_outputs_of_splitmix64_from_seed_zero():
    states = np.arange(1, 4, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    assert mix(states).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_noise_is_standard_normal():
    values = np.sort(draws(0, 20_000, 0).ravel())
    for share in 0.001, 0.05, 0.3, 0.5, 0.9, 0.999:
        found = np.searchsorted(values, NormalDist().inv_cdf(share)) / len(values)
        assert abs(found - share) < 4 * np.sqrt(share * (1 - share) / len(values))


def test_columns_steps_lanes_and_nearby_seeds_are_uncorrelated():
    lanes = 10_000
    base = draws(0, lanes + 1, 0)
    columns = [base[:-1], base[1:], draws(0, lanes, 1), draws(1, lanes, 0)]
    correlations = np.corrcoef(np.hstack(columns).T) - np.eye(24)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(lanes)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**64 - 1),
    steps=st.lists(st.integers(0, 2**40), min_size=2, max_size=9),
    size=st.integers(0, 11),
)
def test_a_lane_draws_the_same_alone_and_in_a_batch(seed, steps, size):
    noise, keys, counts = Noise(size), lane_keys(seed, len(steps)), np.array(steps, np.uint64)
    together = noise(keys, counts)
    assert together.shape == (len(steps), size)
    for lane in range(len(steps)):
        alone = noise(keys[lane : lane + 1], counts[lane : lane + 1])
        np.testing.assert_array_equal(alone[0], together[lane])
        alone[:] = 0  # The engine does this for the most likely action.
        again = noise(keys[lane : lane + 1], counts[lane : lane + 1])
        np.testing.assert_array_equal(again[0], together[lane])
