"""Observations, actions and masks pass through in the environment's own form."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from believer.deploy import InvalidRequest, NotFound, connect, load
from believer.deploy.bench import bench
from benchmarks.serving.processes import Believer
from tests.deploy.models import box, build, discrete, multi_binary, multi_discrete
from tests.deploy.support import assert_same, readings

NESTED = spaces.Dict(
    camera=spaces.Box(0, 9, (2, 3), np.uint8),
    extras=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    speed=spaces.Box(-1, 1, (), np.float64),
)
NESTED_FIELDS = (
    box((2, 3), "uint8", 0, 9, path=("camera",)),
    discrete(3, start=-1, path=("extras", 0)),
    multi_binary(2, path=("extras", 1)),
    box((), "float64", path=("speed",)),
)
ACTIONS = {
    "box": (box((2, 2)), spaces.Box(-1, 1, (2, 2))),
    "scalar": (box(()), spaces.Box(-1, 1, ())),
    "discrete": (discrete(4, start=2), spaces.Discrete(4, start=2)),
    "multi_discrete": (multi_discrete(2, 3), spaces.MultiDiscrete([2, 3])),
    "multi_binary": (multi_binary(3), spaces.MultiBinary(3)),
}
MODELS = {
    **{name: build(NESTED_FIELDS, field) for name, (field, _) in ACTIONS.items()},
    "masked": build(action=discrete(4), masked=True),
    "multi_masked": build(action=multi_discrete(2, 3), masked=True),
    "memoryless": build(memory=0, code=0),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, content in MODELS.items():
        (folder / f"{name}.onnx").write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def zoo(folder):
    with Believer(*folder.iterdir(), f"alias={folder / 'box.onnx'}") as server:
        yield server


@pytest.fixture(params=["in process", "served"])
def open_agent(request, folder, zoo):
    if request.param == "served":
        return lambda name: connect(zoo.address, model=name)
    return lambda name: load(folder / f"{name}.onnx")


@pytest.mark.parametrize("kind", ACTIONS)
def test_nested_observations_and_every_kind_of_action(open_agent, kind):
    field, action_space = ACTIONS[kind]
    batched = batch_space(NESTED, 3)
    batched.seed(0)
    with (
        open_agent(kind) as agent,
        agent.session(0) as single,
        agent.vector_session(3, 0) as vector,
        agent.vector_session(3, 0) as listed,
    ):
        assert agent.spec.action == field
        for _ in range(5):
            observations = batched.sample()
            one_by_one = list(iterate(batched, observations))
            action, actions = single.act(one_by_one[0]), vector.act(observations)
            assert action in action_space
            assert actions in batch_space(action_space, 3)
            assert_same(action, actions[0])
            assert_same(listed.act(one_by_one), actions)


def nested(**changes):
    return {"camera": np.ones((2, 3), np.uint8), "extras": (0, [1, 0]), "speed": 0.5, **changes}


def test_extra_keys_are_never_sent(open_agent):
    # Sent, this would pass the server's limit on the size of a message.
    privileged = np.zeros(2**25, np.uint8)
    with open_agent("box") as agent, agent.session(0) as one, agent.session(0) as other:
        assert_same(one.act(nested(state=privileged, note=object())), other.act(nested()))


@pytest.mark.parametrize(
    ("observation", "options", "cause"),
    [
        ({"camera": np.ones((2, 3))}, {}, r"needs observation\['extras'\]\[0\]; it has \['camera'"),
        (np.zeros(4), {}, r"needs observation\['camera'\]"),
        (nested(extras=(2, [1, 0])), {}, "extras.0 holds 2, outside its categories -1 to 1"),
        (nested(extras=(0, [1, 2])), {}, "extras.1 holds 2"),
        (nested(extras=(0.5, [1, 0])), {}, "0.5, which int64 cannot represent"),
        (nested(camera=np.full((2, 3), 300)), {}, "300, which uint8 cannot represent"),
        (nested(camera=np.full((2, 3), np.nan)), {}, "nan, which uint8 cannot represent"),
        (nested(camera=np.ones((3, 2))), {}, r"camera has shape \(3, 2\)"),
        (nested(), {"executed": 6}, "executed holds 6, outside its categories 2 to 5"),
    ],
)
def test_bad_values_are_named(open_agent, observation, options, cause):
    with open_agent("discrete") as agent, agent.session() as session:
        session.act(nested(camera=np.full((2, 3), 10)))  # Just outside its box, and served.
        with pytest.raises(InvalidRequest, match=cause):
            session.act(observation, **options)


def test_a_mask_limits_the_actions(open_agent):
    with open_agent("masked") as agent, agent.vector_session(200, 0) as session:
        masks = np.tile(np.int8([0, 1, 0, 1]), (200, 1))
        assert set(session.act(readings(200), mask=masks)) == {1, 3}


def test_a_multi_discrete_mask_may_be_flat_or_a_tuple(open_agent):
    with open_agent("multi_masked") as agent, agent.session() as session:
        as_tuple = np.int8([0, 1]), np.int8([0, 0, 1])
        assert session.act(readings(), mask=as_tuple).tolist() == [1, 2]
        assert session.act(readings(), mask=[True, False, False, True, False]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (None, "give a mask"),
        ([0, 0, 0, 0, 0], "allows no action"),
        ([1, 1, 0, 0, 0], "allows no action"),
        ([], "mask has shape"),
        ([1, 1, 1, 1, 2], "cannot represent"),
    ],
)
def test_a_missing_or_empty_mask_is_refused(open_agent, mask, cause):
    with open_agent("multi_masked") as agent, agent.session() as session:
        with pytest.raises(InvalidRequest, match=cause):
            session.act(readings(), mask=mask)
        session.act(readings(), mask=np.ones(5))


def test_a_model_without_memory_acts_and_has_no_belief(open_agent):
    with open_agent("memoryless") as agent:
        assert agent.session().act(readings()).shape == (2,)
        with pytest.raises(InvalidRequest, match="no belief"):
            agent.session(belief=True).act(readings())


def test_a_server_with_several_models_needs_a_name(zoo):
    with pytest.raises(InvalidRequest, match=r"name one of .*alias"):
        connect(zoo.address)
    with pytest.raises(NotFound, match="no model 'nope'"):
        connect(zoo.address, model="nope")
    with connect(f"{zoo.target}/alias") as agent:
        assert agent.spec.action == ACTIONS["box"][0]


@pytest.mark.parametrize("name", ["multi_binary", "multi_masked"])
@pytest.mark.parametrize("lanes", [1, 3])
def test_the_load_tool_makes_valid_steps_for_any_layout(zoo, name, lanes):
    assert bench(f"{zoo.target}/{name}", lanes=lanes, seconds=0.02).ticks > 0
