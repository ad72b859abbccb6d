import numpy as np
import torch

from believer.spec import Score
from believer.train.run.scoreboard import Scoreboard
from believer.train.run.scores import holds_up, score_openings, score_play


def record(board, reward, ended, oracle=False, cut=False):
    flags = (np.resize(flag, len(reward)).astype(bool) for flag in (ended, oracle, cut))
    board.record_step(np.array(reward, float), *flags)


def test_oracle_episodes_and_first_episodes_do_not_count():
    board = Scoreboard(2)
    for reward in ([50, 50], [1, 100], [3, 100]):
        record(board, reward, True, oracle=[False, True])
    assert board.score() == Score(mean_return=2, stderr=1, episodes=2)


def test_a_window_waits_for_the_lanes_with_long_episodes():
    board = Scoreboard(2)
    record(board, [0, 0], [True, True])
    for _ in range(200):
        record(board, [1, 0], [True, False])
    assert not board.complete
    record(board, [1, 0], [True, True])
    assert board.complete


def test_a_later_checkpoint_loses_only_when_clearly_worse():
    peak = Score(mean_return=0.8, stderr=0.01, episodes=100)
    assert holds_up(peak.model_copy(update={"mean_return": 0.78}), peak)
    assert not holds_up(peak.model_copy(update={"mean_return": 0.56}), peak)


def test_a_few_disastrous_episodes_do_not_hide_in_their_own_standard_error():
    peak = Score(mean_return=-5.9, stderr=0.09, episodes=854)
    assert not holds_up(Score(mean_return=-134, stderr=79, episodes=862), peak)
    lucky = Score(mean_return=1, stderr=0, episodes=100)
    assert holds_up(Score(mean_return=0.99, stderr=0.01, episodes=100), lucky)


def test_an_episode_that_lost_its_oracle_midway_or_was_cut_does_not_count():
    board = Scoreboard(1)
    for reward, ended, oracle in [(0, 1, 0), (9, 0, 1), (9, 1, 0), (1, 1, 0), (3, 1, 0)]:
        record(board, [reward], ended, oracle)
    record(board, [9], True, cut=True)
    assert board.score().mean_return == 2


def test_the_lanes_of_absent_agents_do_not_dilute_a_score():
    counted = torch.tensor([[True, False, True, False]] * 2)
    played = (torch.tensor([[1.0, 0, 3, 0]] * 2), torch.zeros_like(counted), counted)
    assert score_openings(*played) == [
        Score(mean_return=2 * n, stderr=n, episodes=2) for n in (1, 2)
    ]
    assert score_play(*played) == Score(mean_return=2, stderr=1, episodes=2, per_step=True, steps=2)
