import shutil

import numpy as np
import onnx
import pytest
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from believer.deploy import connect, load
from believer.deploy.model import Model as Runtime
from believer.errors import BelieverError
from believer.evaluate import evaluate
from believer.train import Run, export
from believer.train.exporting.graphs import BATCH_SIZES, Wiring
from benchmarks.serving.processes import Believer
from tests.envs.toys import Counter, Sampler
from tests.train.toys import quickly


def test_the_file_is_standard_and_says_what_it_is(run, exported):
    graph = onnx.load(exported)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    inputs = [node.name for node in graph.graph.input]
    assert inputs == ["observation", "previous_action", "first", "memory", "noise"]
    assert b".py" not in exported.read_bytes()
    spec = load(exported).spec
    assert (spec.format_version, spec.task) == (2, "<Recall>")
    assert spec.score == run.load("best").header.scores.earned


def test_the_policy_graph_is_given_the_belief_and_no_history(exported):
    act = onnx.load(exported.with_suffix(".act.onnx"))
    assert {"observation", "belief_samples", "belief_weights", "belief_variance"} < {
        node.name for node in act.graph.input
    }
    assert "context" not in {node.name for node in act.graph.input}


def test_torch_onnx_and_grpc_agree_across_resets_and_interleaved_sessions(run, exported):
    agent, rng = run.load("best").build(run.config).agent, np.random.default_rng(0)
    with Believer(exported) as server, connect(server.address) as remote:
        sessions = [
            [side.session(most_likely=True, belief=True) for side in (load(exported), remote)]
            for _ in range(3)
        ]
        carried = [(torch.zeros(1, agent.memory_size), torch.zeros(1, dtype=torch.long))] * 3
        first = [True] * 3
        for at in rng.integers(3, size=200):
            observation, (memory, previous) = int(rng.integers(5)), carried[at]
            with torch.no_grad():
                inputs = (
                    [torch.tensor([observation])],
                    previous,
                    torch.tensor([first[at]]),
                    memory,
                )
                expected = agent(*inputs, torch.zeros(1, agent.noise_size))
            carried[at], first[at] = (
                (expected["next_memory"], expected["action"]),
                rng.random() < 0.2,
            )
            for session in sessions[at]:
                assert session.act(observation) == expected["action"].item()
                assert session.belief.mean == pytest.approx(
                    expected["belief_mean"][0].numpy(), abs=1e-4
                )
                if first[at]:
                    session.reset()


def test_a_graph_that_disagrees_is_not_written(run, exported, tmp_path, monkeypatch):
    graph = onnx.load(exported)
    for weights in (item for item in graph.graph.initializer if list(item.dims) == [16, 16]):
        changed = onnx.numpy_helper.to_array(weights) * np.float32(1.05)
        weights.CopyFrom(onnx.numpy_helper.from_array(changed, weights.name))
    monkeypatch.setattr(Wiring, "trace", lambda *_: graph)
    graph.ClearField("metadata_props")
    with pytest.raises(BelieverError, match="disagrees with torch"):
        export(run, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", BATCH_SIZES)
def test_each_size_of_batch_is_checked(run, exported, size):
    wiring, model = Wiring(run.load("best").build(run.config).agent), Runtime.read(exported)

    def wrong_in_one_lane(feeds):
        outputs = model.run(feeds)
        outputs["belief_mean"][-1] += 0.1 * (len(feeds["first"]) == size)
        return outputs

    with pytest.raises(BelieverError, match=f"belief_mean at step 0 of a batch of {size},"):
        wiring.check(wrong_in_one_lane, run.load_episodes("episodes").experience)


@pytest.mark.parametrize("name", ["run.json", "best.safetensors", "episodes.safetensors"])
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-3] + b"\xff\x01\x02"])
def test_a_damaged_run_is_named(run, tmp_path, name, damage):
    file = shutil.copytree(run, tmp_path / "run") / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(BelieverError, match=f"{name} is damaged"):
        export(file.parent, tmp_path / "model.onnx")


def test_a_missing_run_and_a_newer_one(run, tmp_path):
    with pytest.raises(BelieverError, match="not a run folder"):
        export(tmp_path / "absent", tmp_path / "model.onnx")
    file = shutil.copytree(run, tmp_path / "run") / "run.json"
    file.write_text(file.read_text().replace('"format_version": 2', '"format_version": 3'))
    with pytest.raises(BelieverError, match="format version 3; upgrade"):
        Run.open(file.parent)


def test_masks_hold_from_collection_to_the_graph(tmp_path):
    # Counter raises on a forbidden action, and pays most for the action that is often forbidden.
    run = quickly(Counter, tmp_path / "run", env_args={"masked": True}, frames=6000)
    model = export(run, tmp_path / "model.onnx")
    assert evaluate(model, Counter, env_args={"masked": True}).mean_return > 3.5
    assert Runtime.read(model).spec.mask_size == 3


shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
counts = st.lists(st.integers(1, 5), min_size=1, max_size=4)
choices = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 6), start=st.integers(-3, 3)),
    counts.map(spaces.MultiDiscrete),
    st.builds(spaces.MultiBinary, st.integers(1, 8)),
)
dtypes = st.sampled_from(["float16", "float32", "float64", "uint8", "int16", "uint32", "int64"])
leaves = choices | st.builds(spaces.Box, st.just(0), st.sampled_from([1, 100]), shapes, dtypes)
nested = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["a", "b c", "é"]), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)
EVERYTHING = spaces.Dict(
    camera=spaces.Box(0, 255, (24, 28, 3), np.uint8),
    parts=spaces.Tuple(
        [
            spaces.Box(0, 1, (2,), dtype)
            for dtype in (bool, np.int8, np.uint16, np.uint64, np.float16)
        ]
    ),
    mode=spaces.Discrete(3000, start=-5),
)


@settings(
    max_examples=5,
    derandomize=True,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(observed=nested, action=leaves, hidden=nested)
@example(EVERYTHING, spaces.Box(-0.1, 0.3, (2, 2), np.float64), EVERYTHING)
@example(spaces.MultiBinary(3), spaces.Box(0, 500, (2,), np.uint16), spaces.Box(0, 1, (1, 24, 24)))
def test_any_spaces_go_through_train_export_and_serve(tmp_path_factory, observed, action, hidden):
    folder = tmp_path_factory.mktemp("spaces")
    run = quickly(lambda: Sampler(observed, action, hidden), folder / "run", frames=400, lanes=4)
    env = Sampler(observed, action, hidden)  # It raises on an action outside its space.
    observation, _ = env.reset()
    with Believer(export(run, folder / "model.onnx")) as server, connect(server.address) as agent:
        session = agent.session()
        for _ in range(10):
            chosen = session.act(observation)
            assert action.contains(chosen)
            observation, *_ = env.step(chosen)
