import numpy as np

from believer.spec import Score
from believer.train.run.scores import Scoreboard, holds_up


def ending(reward, ended):
    return np.array(reward, float), np.array(ended)


def test_oracle_episodes_and_first_episodes_do_not_count():
    board = Scoreboard(2)
    for reward in ([50, 50], [1, 100], [3, 100]):
        board.record_step(*ending(reward, [True, True]), oracle=np.array([False, True]))
    assert board.score() == Score(mean_return=2, stderr=1, episodes=2)


def test_a_window_waits_for_the_lanes_with_long_episodes():
    board, nobody = Scoreboard(2), np.zeros(2, bool)
    board.record_step(*ending([0, 0], [True, True]), nobody)
    for _ in range(200):
        board.record_step(*ending([1, 0], [True, False]), nobody)
    assert not board.complete
    board.record_step(*ending([1, 0], [True, True]), nobody)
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


def test_an_episode_that_lost_its_oracle_midway_does_not_count():
    board = Scoreboard(1)
    for reward, ended, oracle in [(0, 1, 0), (9, 0, 1), (9, 1, 0), (1, 1, 0), (3, 1, 0)]:
        board.record_step(*ending([reward], [bool(ended)]), np.array([bool(oracle)]))
    assert board.score().mean_return == 2
