"""Calls into environments, and the numbers in their infos."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from hypothesis import given, settings
from hypothesis import strategies as st

from believer.envs import open_simulator
from believer.envs.hooks import Call, pack, unpack
from believer.errors import BelieverError
from tests.envs.toys import Counter, rollout

data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda parts: st.lists(parts) | st.tuples(parts, parts) | st.dictionaries(st.integers(), parts),
    max_leaves=6,
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(data)
def test_plain_data_keeps_its_types(value):
    assert repr(unpack(json.loads(json.dumps(pack(value))))) == repr(value)


class Levelled(Counter):
    level = 0

    def scaled(self, values, by):
        return values * by * self.level

    def step(self, action):
        observation, *rest, info = super().step(action)
        info |= {"level": self.level, "nested": {"action": action}, "bad": np.nan, "text": "a"}
        return observation.copy(), *rest, info


def wrapped():
    return gymnasium.Wrapper(Levelled())


def vector(kind, mode):
    return lambda: VectorWrapper(kind([wrapped] * 3, autoreset_mode=mode))


@pytest.mark.parametrize(
    ("task", "workers"),
    [
        (wrapped, 0),
        (wrapped, 2),
        (vector(SyncVectorEnv, AutoresetMode.SAME_STEP), 0),
        (vector(AsyncVectorEnv, AutoresetMode.NEXT_STEP), 0),
    ],
)
def test_environments_are_reached_and_heard_wherever_they_run(task, workers):
    with open_simulator(task, 3, workers=workers) as simulator:
        simulator.call(Call("level", [2], {}, sets=True))
        results = simulator.call(Call("scaled", [pack(np.float32([1, 2]))], {"by": 3}))
        assert [repr(unpack(result)) for result in results] == [repr(np.float32([6, 12]))] * 3
        _, record = rollout(simulator, 20)
        actions = np.concatenate([action[step.counted] for action, step in record])
        wins = np.concatenate(
            [s.success[s.terminated | s.truncated] for _, s in record if s.success is not None]
        )
        assert simulator.take_infos() == {
            "level": [2 * len(actions), len(actions)],
            "nested/action": [actions.sum(), len(actions)],
            "is_success": [wins.sum(), len(wins)],
        }
        assert simulator.take_infos() == {}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_call_is_named_and_play_goes_on(workers):
    with open_simulator(wrapped, 2, workers=workers) as simulator:
        with pytest.raises(BelieverError, match="no method or attribute 'levle'"):
            simulator.call(Call("levle", [1], {}, sets=True))
        with pytest.raises(BelieverError, match="a Generator cannot pass"):
            simulator.call(Call("np_random", [], {}))
        assert len(rollout(simulator, 2)[1]) == 2
