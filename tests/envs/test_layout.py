"""Spaces, and finding the state and the action mask."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

from believer.envs import open_simulator
from believer.envs.discovery.layout import as_given
from believer.envs.discovery.spaces import action_field
from believer.errors import BelieverError
from tests.envs.toys import Counter, Sampler, check_counter, rollout

BOX = spaces.Box(-1, 1, (2,))
shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
leaves = st.one_of(
    st.builds(spaces.Box, st.just(0), st.just(1), shapes, st.sampled_from(["u1", "i4", "f2", "?"])),
    st.builds(spaces.Box, st.just(-np.inf), st.just(9), shapes, st.sampled_from(["f4", "f8"])),
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3)),
    shapes.filter(len).map(lambda s: spaces.MultiDiscrete(np.full(s, 3), start=np.full(s, -1))),
    shapes.filter(len).map(spaces.MultiBinary),
)
trees = st.recursive(
    leaves,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


def count_leaves(value):
    if isinstance(value, dict | tuple):
        return sum(map(count_leaves, value.values() if isinstance(value, dict) else value))
    return 1


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(trees, trees, trees, st.booleans())
def test_any_nested_space_passes_through_unchanged(observation, action, state, declared):
    def make():
        env = Sampler(observation, action, state)
        env.state_space = state if declared else None
        return env

    with open_simulator(make, 2, workers=0) as simulator:
        frame = rollout(simulator, 2)[1][-1][1].frame
        layouts = simulator.interface.observation, simulator.state
        parts, values = (frame.observation, frame.state), simulator._envs[1].shown
        for fields, arrays, value in zip(layouts, parts, values, strict=True):
            assert len(fields) == count_leaves(value)
            for field, array in zip(fields, arrays, strict=True):
                assert (array.dtype, array.shape) == (field.dtype, (2, *field.shape))
                assert np.array_equal(array[1], field.pick(value))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spaces.Dict(a=BOX, b=spaces.Text(3)), None, BOX), "observation.b is a Text"),
        ((spaces.Sequence(BOX), None, BOX), "observation is a Sequence"),
        ((BOX, spaces.Dict(a=BOX, b=spaces.Text(3)), BOX), "action.b is a Text"),
        ((BOX, spaces.Dict({0: BOX}), BOX), "action.0 .* keys must be text"),
        ((BOX, None, spaces.Tuple([BOX, spaces.OneOf([BOX])])), "state.1 is a OneOf"),
        ((BOX,), r'no privileged state.*info\["state"\].*get_state.*--state'),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(arguments, message):
    with pytest.raises(BelieverError, match=message):
        open_simulator(lambda: Sampler(*arguments), 1)


@pytest.mark.parametrize(
    ("place", "source"),
    [
        ("info", None),
        ("get_state()", None),
        ("state()", None),
        ("state", None),
        ("nested", "info:debug.truth"),
        ("truth", "attr:truth"),
    ],
)
def test_the_state_is_found_through_wrappers(place, source):
    with open_simulator(lambda: gymnasium.Wrapper(Counter(place)), 3, state=source) as simulator:
        check_counter(simulator)


@pytest.mark.parametrize(
    ("task", "source", "message"),
    [
        (Counter, "info:truth", r'in info\["truth"\] \(the info of reset holds state\)'),
        (Counter, "obs:truth", "no key 'truth'"),
        (Counter, "truth", "--state takes"),
        (Counter, "attr:place", "state is a str"),
        ("sphinx", "obs:state", "leave out --state"),
    ],
)
def test_a_wrong_state_source_is_named(task, source, message):
    with pytest.raises(BelieverError, match=message):
        open_simulator(task, 1, state=source)


@pytest.mark.parametrize(
    "declared", [spaces.Discrete(2), spaces.Box(0, 1e-3, (2,)), spaces.MultiDiscrete([2, 2])]
)
def test_the_data_overrule_a_wrong_state_space(declared):
    class Env(Sampler):
        def show(self):
            return BOX.sample(), {"state": self.np_random.random(2)}

    with open_simulator(lambda: Env(BOX, None, declared), 1) as simulator:
        assert [(f.kind, f.shape, f.high) for f in simulator.state] == [("box", (2,), (np.inf,))]
        assert "does not fit" in simulator.notes[1]


def keyed(*keys):
    return lambda: Sampler(spaces.Dict(seen=BOX, inner=spaces.Dict(dict.fromkeys(keys, BOX))))


@pytest.mark.parametrize("key", ["state", "critic", "privileged", "privileged_state"])
@pytest.mark.parametrize("privileged", [True, False])
def test_a_privileged_looking_key_is_asked_about_and_then_withheld(key, privileged):
    with pytest.raises(BelieverError, match=f"--state obs:inner.{key};"):
        open_simulator(keyed(key), 1, privileged=privileged)
    with open_simulator(keyed(key), 1, state=f"obs:inner.{key}", privileged=privileged) as opened:
        frame = opened.reset(0)
        shown = opened._envs[0].shown[0]
        assert [field.path for field in opened.interface.observation] == [("seen",)]
        assert np.array_equal(frame.observation, [[shown["seen"]]])
        assert np.array_equal(frame.state, [[shown["inner"][key]]] if privileged else [])


def test_several_keys_can_be_withheld_and_the_rest_are_noted():
    task = keyed("state", "critic", "contacts", "joint_state")
    with open_simulator(task, 1, state="obs:inner.critic,inner.contacts") as simulator:
        seen = {field.path[-1] for field in simulator.interface.observation}
        assert seen == {"seen", "state", "joint_state"}
        assert simulator.notes[1:] == ["The agent sees observation.inner.state, despite its name."]
    with pytest.raises(BelieverError, match="nothing in it"):
        open_simulator(task, 1, state="obs:inner,seen")


def test_running_statistics_are_refused():
    def normalised():
        return gymnasium.Wrapper(gymnasium.wrappers.NormalizeObservation(Counter()))

    def batch(make):
        return gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([make]))

    for task in (
        normalised,
        lambda: batch(normalised),
        lambda: gymnasium.wrappers.vector.NormalizeObservation(batch(Counter)),
    ):
        with pytest.raises(BelieverError, match="running statistics"):
            open_simulator(task, 1)


def masked(mask):
    def make():
        env = Sampler(BOX, spaces.MultiDiscrete([2, 3]), BOX)
        env.action_masks = lambda: mask
        return env

    return make


@pytest.mark.parametrize("mask", [[0, 1, 1, 0, 1], (np.array([0, 1]), np.array([1, 0, 1]))])
def test_a_mask_may_be_flat_or_in_parts(mask):
    with open_simulator(masked(mask), 2) as simulator:
        assert simulator.reset(0).mask.tolist() == [[False, True, True, False, True]] * 2


@pytest.mark.parametrize(
    ("mask", "message"), [([0, 0, 1, 1, 1], "allows no action"), ([1, 1], "must have 5 entries")]
)
def test_a_bad_mask_is_refused(mask, message):
    with pytest.raises(BelieverError, match=message):
        open_simulator(masked(mask), 1)


@pytest.mark.parametrize("vector", [False, True])
def test_a_mask_in_the_observation_is_obeyed(vector):
    class Env(Sampler):
        def show(self):
            return {"action_mask": np.float32([0, 1, 0]), "seen": BOX.sample()}, {"state": 0}

    def make():
        space = spaces.Dict(action_mask=spaces.Box(0, 1, (3,)), seen=BOX)
        return Env(space, spaces.Discrete(3))

    def batch():
        return gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([make] * 2))

    with open_simulator(batch if vector else make, 2) as simulator:
        assert simulator.interface.mask_path == ("action_mask",)
        assert all(actions.tolist() == [1, 1] for actions, _ in rollout(simulator, 5)[1])


def test_a_state_key_that_comes_and_goes_is_named():
    class Env(Sampler):
        def show(self):
            inner = {"always": 1} | ({"goal": 2} if self.np_random.random() < 0.5 else {})
            return BOX.sample(), {"state": {"inner": inner}}

    with pytest.raises(BelieverError, match=r"state.inner.goal comes and goes"):
        open_simulator(lambda: Env(BOX), 1)


def test_a_space_too_narrow_for_its_values_is_widened():
    class Env(Sampler):
        def show(self):
            now = 1.7e9 + self.np_random.random(2)
            return {"now": now, "plain": now - 1.7e9}, {"state": now}

    clock = spaces.Box(0, np.inf, (2,), np.float32)
    with open_simulator(lambda: Env(spaces.Dict(now=clock, plain=BOX), None, clock), 1) as opened:
        frame = opened.reset(0)
    assert [array.dtype for array in frame.arrays()] == ["float64", "float32", "float64"]
    assert frame.observation[0] - 1.7e9 == pytest.approx(frame.observation[1], abs=1e-6)


def test_an_action_has_the_type_of_a_sample():
    class Env(Sampler):
        def step(self, action):
            assert type(action) is type(self.action_space.sample())
            return super().step(action)

    for space in (spaces.Discrete(2), spaces.Box(0, 1, ()), spaces.MultiBinary(2)):
        with open_simulator(lambda space=space: Env(BOX, space, BOX), 2) as simulator:
            assert len(rollout(simulator, 2)[1]) == 2


def test_each_lane_gets_a_nested_action_as_the_space_would_sample_it():
    inner = spaces.Tuple([spaces.Box(-1, 1, ()), spaces.Dict(on=spaces.MultiBinary((2, 2)))])
    space = spaces.Dict(gear=spaces.Discrete(3, start=-1), hands=inner)
    action, samples = action_field(space), [space.sample() for _ in range(3)]
    given = as_given(np.stack([action.pack(sample) for sample in samples]), action)
    assert data_equivalence(given, samples, exact=True)
