import torch

from believer.train.data import screening


def test_only_exact_copies_of_the_observation_are_hidden_from_the_code():
    shown, secret = torch.randn(2, 500, 1, generator=torch.Generator().manual_seed(0))
    state = torch.cat([3 - 2 * shown, shown + 0.01 * secret, secret, torch.ones(500, 1)], 1)
    copies, varied, source = screening.find_copies(state, shown)
    lines = screening.straight_lines(shown[:, source[copies]], state[:, copies])
    torch.testing.assert_close(lines.float(), torch.tensor([[-2.0], [3.0]]))
    assert copies.tolist() == [True, False, False, False]
    assert varied.tolist() == [True, True, True, False]


def test_much_noise_is_turned_down_and_a_little_is_left_alone():
    noise = torch.randn(4000, 201, generator=torch.Generator().manual_seed(0))
    context, features = noise[:, :1], torch.cat([noise[:, :1] + noise[:, 1:2], noise[:, 2:]], 1)
    gains = screening.noise_gains(features, context)
    assert gains[0] == 1
    assert ((gains[1:] > 0.15) & (gains[1:] < 0.25)).all()
    assert (screening.noise_gains(features[:, :5], context) == 1).all()
