import pytest
import torch

from believer.train.choosing.runaway import choose_limit, cut_short
from tests.train.toys import frames_of


def played(state_of, reward_of):
    """Thirty-two episodes of 200 steps, from their random shocks."""
    state = state_of(torch.randn(200, 32, generator=torch.Generator().manual_seed(0)))
    play = frames_of(reward_of(state).tolist(), first=[[step == 0] * 32 for step in range(200)])
    play.state = [state]
    return play


@pytest.mark.parametrize(
    ("state_of", "reward_of", "runs_away"),
    [
        (lambda shocks: shocks.cumsum(0).cumsum(0), lambda x: -x * x, True),
        (
            lambda shocks: shocks[0] * 1.05 ** torch.arange(200)[:, None],
            lambda x: 1 / (1 + x * x),
            True,
        ),
        (lambda shocks: shocks.cumsum(0), lambda x: -x * x, False),
        (lambda shocks: shocks.cumsum(0).cumsum(0), torch.zeros_like, False),
        (lambda shocks: shocks + torch.arange(200)[:, None] ** 2, lambda x: -x, False),
    ],
    ids=["a pushed mass", "bounded rewards", "a random walk", "a distant goal", "a clock"],
)
def test_only_a_spread_that_runs_off_and_costs_gets_a_limit(state_of, reward_of, runs_away):
    limit = choose_limit(played(state_of, reward_of)).settings["policy.first_limit"]
    assert 16 <= limit < 64 if runs_away else limit == 0


def test_cutting_play_short_keeps_each_episodes_beginning():
    play = frames_of([[0], [1], [2], [3], [4], [5]], first=[[1], [0], [0], [0], [1], [0]])
    short = cut_short(play, 2)
    assert short.reward.flatten().tolist() == [0, 1, 4, 5]
    assert short.truncated.flatten().tolist() == [False, True, False, True]
