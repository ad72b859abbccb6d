"""Each shipped model still earns the return that the docs give it."""

import gymnasium
import pytest

from believer.deploy import load
from believer.deploy.files import find_model
from believer.envs.tasks import TASKS, gymnasium_id
from believer.evaluate import evaluate

# Task: episodes, and the least return. Each has at least three standard errors to spare.
FLOORS = {
    "sphinx": (2000, 0.79),
    "noisy-tv-sphinx": (2000, 0.79),
    "lying-sphinx": (20_000, 0.69),
    "tiger": (100_000, 3.2),
    "t-maze": (1000, 0.98),
    "tracking": (4000, -3.1),
    "cookie": (1000, 7.0),
    "escape-room": (1000, 1.4),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_shipped_model_plays_its_task(task):
    episodes, floor = FLOORS[task]
    result = evaluate(task, episodes=episodes)
    assert (result.task, result.mean_return >= floor) == (task, True), result
    assert find_model(task).stat().st_size <= 3e6
    if task == "escape-room":
        assert result.success_rate >= 0.97
        assert result.mean_length <= 50


@pytest.mark.parametrize("task", TASKS)
def test_a_shipped_model_says_what_it_believes(task):
    observation, _ = gymnasium.make(gymnasium_id(task)).reset(seed=0)
    with load(task) as agent, agent.session(belief=True) as session:
        session.act(observation)
        assert session.belief.state is not None
        assert 0 <= session.belief.surprise <= 1
