import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from believer.deploy import Estimate
from believer.train.agent.readout import StateReadout
from tests.envs.toys import Sampler
from tests.train.toys import untrained

leaves = st.sampled_from(
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [1, 5]], start=[[0, 4], [9, 0]]),
        spaces.MultiBinary((2, 2)),
        spaces.Box(0, 1, (3,), bool),
        spaces.Box(3, 6, (2,), np.int16),
        spaces.Box(np.zeros(70), np.arange(70) % 3, dtype=np.uint8),  # A third never change.
        spaces.Box(0, 5000, (2,), np.int64),
        spaces.Box(-1e4, 3e4, (2, 1), np.float64),
        spaces.Box(-1e-3, 0, (), np.float32),
    ]
)


class Shown(Sampler):
    def show(self):
        state = self.states.sample()
        return state, {"state": state}


def read(task):
    """Each part's estimate and its true values, in 40 steps of random play."""
    task.state_space.seed(0)
    shared, _ = untrained(lambda: task, lanes=1)
    agent, frames = shared.networks.agent, shared.sources.played.frames.select(torch.arange(40))
    readout = StateReadout(agent)
    with torch.no_grad():
        outputs = readout(frames.observation, torch.randn(40, agent.history.context_size))
    shapes = {name: shape for part in readout.parts for name, shape in part.outputs().items()}
    assert {name: tensor.shape[1:] for name, tensor in outputs.items()} == shapes
    truths = dict(zip((field.path for field in agent.blueprint.state), frames.state, strict=True))
    arrays = {name: tensor.numpy() for name, tensor in outputs.items()}
    return {p.output: (Estimate(p, arrays), truths[p.path].numpy()) for p in readout.parts}


@settings(max_examples=12, derandomize=True, deadline=None, phases=[Phase.generate])
@given(st.lists(leaves, min_size=1, max_size=4).map(spaces.Tuple))
def test_any_hidden_state_gets_distributions_over_the_values_that_it_takes(space):
    estimates = read(Sampler(spaces.Discrete(2), None, space))
    assert list(estimates) == [f"state.{at}" for at in range(len(space))]
    for estimate, truth in estimates.values():
        assert estimate.mean.shape == estimate.std.shape == truth.shape
        assert np.abs(estimate.mean - truth).max() <= 1.5 * np.ptp(truth.astype(float))
        assert (estimate.values is None) == (len(np.unique(truth)) > 32)
        if estimate.values is not None:
            assert estimate.probabilities.min() >= 0
            assert estimate.probabilities.sum(-1) == pytest.approx(1, abs=1e-5)
            assert (estimate.probabilities[truth[..., None] == estimate.values] > 0).mean() > 0.95


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(a=spaces.Discrete(2, start=5), b=spaces.Box(-50, 90, (2, 2))),
        spaces.MultiBinary(3),
        spaces.Box(1.7e9, 1.7e9 + 50, (2,), np.float64),
        spaces.Discrete(3, start=10**12),
        spaces.Box(np.full(70, 4), 4 + np.arange(70) % 2, dtype=np.uint8),
    ],
)
def test_what_the_observation_shows_is_known_exactly(space):
    for estimate, truth in read(Shown(space, None, space)).values():
        assert estimate.mean == pytest.approx(truth, abs=1e-3)
        assert estimate.std == pytest.approx(0, abs=1e-2)


def test_an_image_is_not_estimated_and_keys_with_dots_stay_apart():
    inner, image = spaces.Dict(b=spaces.Discrete(2)), spaces.Box(0, 255, (24, 24), np.uint8)
    space = spaces.Dict({"a": inner, "a.b": spaces.Discrete(3), "camera": image})
    estimates = read(Sampler(spaces.Discrete(2), None, space))
    assert {name: len(e.values) for name, (e, _) in estimates.items()} == {
        "state.a.b": 2,
        "state.a.b_": 3,
    }
