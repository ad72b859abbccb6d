"""The state's estimate and the surprise, from a trained agent's file to each kind of session."""

import math

import numpy as np
import onnx
import pytest
from gymnasium import spaces

from believer.deploy import connect, load
from believer.deploy.client.local import LocalAgent
from believer.deploy.model import Model
from believer.deploy.session.engine import Engine
from believer.deploy.session.step import Step
from believer.train import export
from believer.train.calibration.fitting import Calibration, calibrate, recent
from believer.train.exporting.graphs import Wiring
from believer.train.exporting.writing import compile_agent
from believer.train.run.scores import Scores
from believer.v1 import agent_pb2 as pb
from benchmarks.belief.cost import without_them
from benchmarks.serving.processes import Believer
from benchmarks.training.beliefs import diagnose_exported
from tests.deploy.conftest import client, redis_server, store  # noqa: F401
from tests.deploy.support import METRICS, Raw
from tests.test_docs import blocks, execute
from tests.train.agent.test_readout import Shown
from tests.train.toys import SURPRISED, Cart, untrained

OUTPUTS = {
    "state.load.probabilities": [2],
    "state.motion.x.mean": [1],
    "state.motion.x.std": [1],
    "state.motion.速度.mean": [1],
    "state.motion.速度.std": [1],
}


def episode(session, steps=12, seed=0):
    """Each step's observation, true state and belief."""
    env = Cart()
    (observation, info), rows = env.reset(seed=seed), []
    for _ in range(steps):
        action = session.act(observation)
        rows.append((observation, info["state"], session.belief))
        observation, *_, info = env.step(action)
    return rows


def numbers(belief):
    speed, load = belief.state["motion"]["速度"], belief.state["load"]
    parts = (speed.mean / 1000, speed.std / 1000, load.probabilities)
    return np.concatenate([*parts, np.expand_dims(belief.surprise, -1)], -1)


def test_the_estimate_is_nested_and_in_the_states_own_units(cart):
    ends = [episode(load(cart).session(seed, belief=True), seed=seed)[-1] for seed in range(20)]
    right = 0
    for _, truth, belief in ends:
        assert belief.state.keys() == truth.keys()
        assert type(belief.surprise) is float
        x, speed, weight = *belief.state["motion"].values(), belief.state["load"]
        assert (x.mean, x.std) == (pytest.approx(truth["motion"]["x"], abs=0.01), 0)
        assert speed.mean == pytest.approx(truth["motion"]["速度"], abs=5 * speed.std.item())
        assert 5 < speed.std[0] < 300
        assert speed.probabilities is None
        assert weight.values.tolist() == [7, 8]
        assert 7 < weight.mean < 8
        assert weight.std <= 0.5
        right += weight.probabilities[truth["load"] - 7]
    assert right / len(ends) > 0.85  # One look at the lamp would give 0.68.


def test_the_file_names_its_outputs_and_acts_without_their_work(cart_run, cart):
    graph, model = onnx.load(cart), Model.read(cart)
    onnx.checker.check_model(graph, full_check=True)
    names = ["action", "next_memory", "belief_mean", "belief_spread", *OUTPUTS, "surprise"]
    assert [output.name for output in graph.graph.output] == names
    cut, bare = (onnx.load_from_string(m.content) for m in (model.acting, without_them(cart_run)))
    onnx.checker.check_model(cut, full_check=True)
    assert len(cut.graph.node) <= len(bare.graph.node) < len(graph.graph.node)


def test_a_server_gives_the_same_to_every_session_and_across_a_snapshot(cart, client, store):  # noqa: F811
    rows = episode(load(cart).session(3, belief=True))
    with Believer(cart, *store) as server, client(server.address) as agent:
        single, vector = agent.session(3, belief=True), agent.vector_session(700, 3, belief=True)
        for step, (observation, _, belief) in enumerate(rows):
            if step == 6:
                single = agent.session(restore=single.snapshot(), belief=True)
            single.act(observation)
            vector.act({key: np.stack([value] * 700) for key, value in observation.items()})
            assert numbers(single.belief) == pytest.approx(numbers(belief), abs=2e-3)
            assert numbers(vector.belief)[0] == pytest.approx(numbers(belief), abs=2e-3)
        vector.act({"lamp": [0, 1], "x": [[0], [1]]}, lanes=[9, 4])
        assert numbers(vector.belief).shape == (2, 5)


def test_only_those_who_ask_are_sent_them_though_all_are_watched(cart):
    with Believer(cart, *METRICS, "--watch-surprise") as server, Raw(server.address) as raw:
        (described,) = raw.Describe(pb.DescribeRequest()).models
        assert {output.name: output.shape for output in described.state} == OUTPUTS
        assert described.has_surprise
        assert described.state[0].values == [7, 8]
        seen = [pb.Tensor(values=[1]), pb.Tensor(values=[0.5])]
        plain, asked = (
            raw.Step(pb.StepRequest(session_id=id, step=1, observation=seen, with_belief=asks))
            for id, asks in ((raw.open(), False), (raw.open(), True))
        )
        assert [field.name for field, _ in plain.ListFields()] == ["step", "action"]
        assert asked.state[1].values == pytest.approx([55], abs=0.01)
        assert server.metric("believer_surprise_sum", model="cart") == pytest.approx(
            2 * asked.surprise.values[0]
        )
        with connect(server.address) as agent:
            agent.vector_session(5).act({"lamp": [0] * 5, "x": [[1e3]] * 5})
        assert server.metric("believer_surprise_count", model="cart") == 7
        assert server.metric("believer_surprise_bucket", model="cart", le="0.99") == 2


def test_asking_changes_no_action_and_a_late_start_is_no_alarm(cart):
    agent, late = load(cart), []
    for seed in range(20):
        asking, plain, env = agent.session(seed, belief=True), agent.session(seed), Cart()
        observation, _ = env.reset(seed=seed)
        for step in range(12):
            if step == 8:
                plain = agent.session(restore=plain.snapshot(), belief=True)
            action = plain.act(observation)
            assert asking.act(observation) == pytest.approx(action, abs=1e-4)
            observation = env.step(action)[0]
        late.append(plain.belief.surprise)
    assert np.mean(late) < 0.6


def test_a_step_ends_alike_whether_or_not_its_batch_asks(cart):
    engine = Engine(Model.read(cart))

    def step(extras=()):
        made = Step(1, [np.int64(1).tobytes(), np.float32(0.5).tobytes()])
        made.records, made.extras = engine.blank_records(0, range(1)), extras
        return made

    alone, beside, asking = step(), step(), step(engine.formats.belief())
    engine.run([alone])
    engine.run([asking, beside])
    memories = [np.frombuffer(s.records, engine.record)["memory"] for s in (alone, beside, asking)]
    assert memories[0] == pytest.approx(memories[1], abs=1e-5)
    assert len(beside.results) == 1
    assert memories[0] != pytest.approx(memories[2], abs=1e-5)


def test_the_last_checkpoint_has_an_estimate_and_no_surprise(cart_run, tmp_path):
    agent = load(export(cart_run, tmp_path / "last.onnx", checkpoint="last"))
    assert episode(agent.session())[-1][2] is None
    _, truth, belief = episode(agent.session(belief=True))[-1]
    assert belief.surprise is None
    assert belief.state["motion"]["x"].mean == pytest.approx(truth["motion"]["x"], abs=0.01)


def test_the_parts_of_a_model_with_a_surprise_believe_as_torch_does(cart_run):
    measured, exported = cart_run.examine()[0], diagnose_exported(cart_run)
    assert exported.history_sharpens == pytest.approx(measured.history_sharpens, abs=1e-3)


def test_images_wide_arrays_and_a_state_that_is_all_shown_are_calibrated_and_exported():
    space = spaces.Dict(
        camera=spaces.Box(0, 255, (2, 25, 28), np.uint8),
        clock=spaces.Box(1.7e9, 1.7e9 + 50, (), np.float64),
        flags=spaces.MultiBinary(3),
        wide=spaces.Box(-1, 1, (41,)),
    )
    shared, _ = untrained(lambda: Shown(space, None, space), **SURPRISED)
    agent, replay = shared.networks.agent, shared.sources.played
    played = recent(replay, math.inf)
    calibration = Calibration.from_named(agent, calibrate(agent, replay, [played], math.inf))
    content = compile_agent(Wiring(agent, calibration), played.map(lambda x: x[:4]), Scores())
    session, observation = LocalAgent(Model(content)).session(belief=True), space.sample()
    session.act(observation)
    assert session.belief.state.keys() == {"clock", "flags", "wide"}
    for key, estimate in session.belief.state.items():
        assert estimate.mean == pytest.approx(observation[key], abs=1e-3)
    for _ in range(5):
        session.act(space.sample() | {"camera": observation["camera"]})  # The camera has frozen.
    assert session.belief.surprise > 0.99


def test_the_docs_example(cart):
    source = blocks("serving.md", "python")[5].replace('"speed"', '"速度"')
    names = execute(source, agent=load(cart), observation=Cart().reset(seed=0)[0])
    assert names["low"] < names["high"]
    assert (names["likeliest"] in (7, 8), names["alarmed"]) == (True, False)
