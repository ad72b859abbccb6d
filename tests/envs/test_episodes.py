"""Scoring whole episodes."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from believer.envs import open_simulator
from believer.envs.episodes import play
from tests.envs.scripted import at_random
from tests.envs.toys import Sampler


class ShortOrLong(Sampler):
    """Half of its episodes last one step, and the others `long`. Each step pays 1."""

    def __init__(self, long):
        super().__init__(spaces.Discrete(1), None, spaces.Discrete(1))
        self.long = long

    def reset(self, **options):
        start = super().reset(**options)
        self.left = self.np_random.choice([1, self.long])
        return start

    def step(self, action):
        self.left -= 1
        return 0, 1.0, self.left == 0, False, {"state": 0}


def outcomes(task, episodes, **options):
    with open_simulator(task, 100, workers=0) as simulator:
        return play(simulator, at_random(simulator), episodes, 0, **options)


def test_short_episodes_are_not_favoured():
    result = outcomes(lambda: ShortOrLong(20), 230)
    assert len(result.returns) == 230
    assert (result.returns == result.lengths).all()
    assert set(result.lengths) == {1, 20}
    assert result.returns.mean() == pytest.approx(10.5, abs=2)
    assert result.stderr == pytest.approx(9.5 / 230**0.5, rel=0.05)
    assert result.successes is None


def test_endless_episodes_are_cut_and_counted():
    result = outcomes(lambda: ShortOrLong(-1), 400, max_steps=5)
    assert (result.returns == np.where(result.cut, 5, 1)).all()
    assert result.cut.mean() == pytest.approx(0.5, abs=0.08)


def test_steps_spent_on_resets_are_not_counted():
    result = outcomes(lambda: gymnasium.make_vec("believer/Cookie-v0", 2), 5)
    assert result.lengths.tolist() == [200] * 5
