import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from believer.envs.discovery.spaces import action_field
from believer.train.agent.actions import make_actions
from tests.train.toys import Recall, untrained

CHOICES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3], start=[5, -2]),
    spaces.MultiDiscrete([[9, 2], [3, 7]]),
    spaces.MultiBinary(2),
    spaces.MultiBinary(8),
]
BOXES = [
    spaces.Box(-0.1, 0.1, (2,), np.float64),
    spaces.Box(np.float32([0, -np.inf, 3]), np.float32([np.inf, np.inf, 3])),
    spaces.Box(0, 200, (1, 2), np.uint8),
]


def actions_for(space):
    return make_actions(action_field(space), one_hot=True, joint=64)


@pytest.mark.parametrize("space", CHOICES + BOXES, ids=str)
def test_every_sample_is_an_action_of_the_space(space):
    actions = actions_for(space)
    parameters, noise = 5 * torch.randn(2, 200, actions.parameter_size)
    chosen = actions.to_environment(actions.sample(parameters, None, noise)).detach()
    assert all(space.contains(action) for action in chosen.numpy())
    assert actions.features(chosen).shape == (200, actions.feature_size)


@pytest.mark.parametrize("space", CHOICES[:3], ids=str)
def test_samples_come_as_often_as_their_probability_says(space):
    torch.manual_seed(0)
    actions = actions_for(space)
    parameters = (2 * torch.randn(1, actions.parameter_size)).expand(20_000, -1)
    samples = actions.sample(parameters, None, torch.randn(20_000, actions.noise_size))
    distinct, counts = samples.unique(dim=0, return_counts=True)
    log_probs, entropy = actions.measure(parameters[: len(distinct)], None, distinct)
    assert (counts / 20_000).tolist() == pytest.approx(log_probs.exp().tolist(), abs=0.012)
    assert entropy[0].item() == pytest.approx(-(log_probs * counts).sum().item() / 20_000, abs=0.03)
    likeliest = actions.sample(parameters[:1], None, torch.zeros(1, actions.noise_size))
    assert torch.equal(likeliest[0], distinct[log_probs.argmax()])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(CHOICES), st.integers(0, 2**31))
def test_a_mask_holds_whatever_the_logits_and_noise(space, seed):
    rng, field, actions = np.random.default_rng(seed), action_field(space), actions_for(space)
    masks = [rng.random((50, count)) < 0.3 for count in field.choices()]
    for mask in masks:
        mask[np.arange(50), rng.integers(mask.shape[1], size=50)] = True
    mask = torch.from_numpy(np.concatenate(masks, 1))
    parameters, noise = torch.from_numpy(
        rng.normal(0, 100, (2, 50, actions.parameter_size))
    ).float()
    sample = actions.sample(parameters, mask, noise)
    chosen = (
        (actions.to_environment(sample).numpy() - field.bounds()[0]).reshape(50, -1).astype(int)
    )
    assert all(masks[at][np.arange(50), chosen[:, at]].all() for at in range(len(masks)))
    assert all(value.isfinite().all() for value in actions.measure(parameters, mask, sample))


@pytest.mark.parametrize(
    ("space", "wanted"),
    [
        (spaces.Box(0, 2e9, (1,)), [0, 1e9, 2e9]),
        (spaces.Box(10**12, 10**12 + 2, (1,), np.int64), [10**12, 10**12 + 1, 10**12 + 2]),
        (spaces.Box(-np.finfo("f").max, np.finfo("f").max, (1,)), [-1, 0, 1]),
        (spaces.Box(-(2**31), 2**31 - 1, (1,), np.int32), [-1, 0, 1]),
    ],
    ids=str,
)
def test_only_the_limit_of_a_type_stands_for_no_bound(space, wanted):
    actions, sample = actions_for(space), torch.tensor([[-1.0], [0], [1]])
    chosen = actions.to_environment(sample)
    assert chosen[:, 0].tolist() == wanted
    assert torch.equal(actions.features(chosen), sample)


def test_a_mixed_action_is_the_product_of_its_parts():
    space = spaces.Dict(a=CHOICES[0], b=BOXES[0], c=spaces.Tuple([CHOICES[1], BOXES[2]]))
    actions, field = actions_for(space), action_field(space)
    parameters, noise = torch.randn(2, 100, actions.parameter_size)
    mask = torch.tensor([[False, True, False, True, True, False, False, True]] * 100)
    sample = actions.sample(parameters, mask, noise).detach()
    rows = actions.to_environment(sample)
    chosen = [field.unpack(row) for row in rows.numpy()]
    assert all(space.contains(action) for action in chosen)
    assert {(action["a"], *action["c"][0]) for action in chosen} == {(0, 5, 0), (0, 6, 0)}
    assert np.array_equal([field.pack(action) for action in chosen], rows)
    assert actions.features(rows).shape == (100, actions.feature_size)
    normal = torch.distributions.Normal(parameters[:, [3, 4, 11, 12]], np.exp(-0.5))
    pair = parameters[:, [7, 10]].log_softmax(1).gather(1, (sample[:, 3:4] == 5).long())[:, 0]
    wanted = normal.log_prob(sample[:, [1, 2, 4, 5]]).sum(1) + pair
    torch.testing.assert_close(actions.measure(parameters, mask, sample)[0], wanted.float())


def test_only_a_past_choice_among_many_is_turned_up():
    class Wide(Recall):
        action_space = spaces.Tuple(
            [spaces.Discrete(3), spaces.Box(0, 1), spaces.Discrete(47), spaces.Discrete(500)]
        )

        def step(self, action):
            return super().step(action[0])

    agent = untrained(Wide)[0].networks.agent
    read = agent.past(torch.tensor([[1, 0.75, 46, 7]]))
    assert read[read != 0].tolist() == [1, 0.5, 4, 10]
