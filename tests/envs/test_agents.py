"""PettingZoo environments as lanes."""

import numpy as np
import pytest

from believer.envs import open_simulator
from believer.envs.episodes import play
from believer.envs.hooks import Call
from believer.errors import BelieverError
from tests.envs.teams import LAST, STAYS, Shifts
from tests.envs.toys import everything_in, rollout


def test_each_lane_follows_its_agent_as_it_comes_and_goes():
    def there(time):
        return np.array([time % LAST in stay for stay in STAYS.values()] * 2)

    results = []
    for workers in (0, 2):
        with open_simulator(Shifts, 7, workers=workers) as simulator:
            assert (simulator.lanes, simulator.team) == (8, 4)
            at = [field.path for field in simulator.state].index(("agent",))
            start, record = rollout(simulator, 2 * LAST)
        for time, (_, step) in enumerate(record):
            over = (time + 1) % LAST == 0
            left = there(time) & (~there(time + 1) | over)
            assert (step.counted == there(time)).all()
            assert (step.first == there(time + 1) & (~there(time) | over)).all()
            assert (step.truncated == left & (np.arange(8) % 4 == 1)).all()
            assert (step.terminated == left & ~step.truncated).all()
            assert (step.over == over).all()
            assert not step.reward[~left].any()
            assert (step.frame.state[at] == np.arange(8) % 4)[there(time + 1)].all()
            assert ((step.frame.observation[0] < 2) == step.first)[there(time + 1)].all()
            if over:
                assert step.final.state[1 - at][:, -1].tolist() == [LAST, LAST]
        results.append(everything_in(start, record))
    assert results[0] == results[1]


def test_a_team_is_cut_as_one():
    with open_simulator(Shifts, 8) as simulator:
        simulator.reset(0)
        cut = simulator.cuttable(np.arange(8) == 4)
        step = simulator.step(np.zeros(8, int), cut)
    assert cut.tolist() == step.over.tolist() == [False] * 4 + [True] * 4
    assert np.flatnonzero(step.truncated).tolist() == np.flatnonzero(step.first).tolist() == [4, 6]


def test_an_episode_is_the_environments_and_its_return_the_agents_mean():
    cues = np.zeros(8, int)

    def remember(frame, first):
        return np.copyto(cues, frame.observation[0] % 2, where=first) or cues

    with open_simulator(Shifts, 8) as simulator:
        assert simulator.call(Call("bonus", [1], {}, sets=True)) == [None] * 2
        outcomes = play(simulator, remember, 5, seed=0)
    assert outcomes.lengths.tolist() == [LAST] * 5
    assert outcomes.returns == pytest.approx([(4 + 12) / 3] * 5)  # 4 stays and 12 steps, 3 agents.


def test_mpe_gives_each_agent_its_own_block_of_the_state_first():
    pytest.importorskip("mpe2")
    with open_simulator("mpe2.simple_spread_v4:parallel_env", 3, workers=0) as simulator:
        frame = rollout(simulator, 2)[1][-1][1].frame
        assert simulator.time_limit == 25
    seen = frame.observation[0]
    assert np.array_equal(frame.state[0], [np.roll(seen, -i, 0).ravel() for i in range(3)])


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("mpe2.simple_spread_v4:env", "turn-based"),
        (
            "mpe2.simple_adversary_v3:parallel_env",
            "observation space of 'adversary_0' .* 'agent_0'",
        ),
    ],
)
def test_what_one_policy_cannot_play_is_refused_by_name(task, message):
    pytest.importorskip("mpe2")
    with pytest.raises(BelieverError, match=message):
        open_simulator(task, 2)
