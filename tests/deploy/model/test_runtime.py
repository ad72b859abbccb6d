import numpy as np
import onnxruntime
import pytest

from believer.deploy import ModelError, files, load
from believer.deploy.model import Model, runtime
from believer.spec import FORMAT_VERSION, METADATA_KEY
from tests.deploy.models import box, build, discrete, with_metadata
from tests.deploy.support import readings


def feeds(lanes):
    rng = np.random.default_rng(1)
    return {
        "observation": readings(lanes),
        "previous_action": rng.random((lanes, 2), np.float32),
        "first": np.arange(lanes) % 2 == 0,
        # Not contiguous, like the engine's view of its records.
        "memory": rng.random((lanes, 16), np.float32)[:, :8],
        "noise": rng.random((lanes, 2), np.float32),
    }


def test_run_returns_every_output_by_name():
    content = build()
    outputs = Model(content).run(feeds(3))
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    assert list(outputs) == ["action", "next_memory", "belief_mean", "belief_spread"]
    for name, value in outputs.items():
        np.testing.assert_array_equal(value, session.run([name], feeds(3))[0])


def test_inputs_that_the_graph_dropped_are_ignored():
    outputs = Model(build(memory=0, code=0)).run(feeds(3))
    assert {name: value.shape for name, value in outputs.items()} == {
        "action": (3, 2),
        "next_memory": (3, 0),
    }


def test_io_binding_gives_the_same_outputs():
    model = Model(build())
    expected = model.run(feeds(5))
    session = onnxruntime.InferenceSession(model.content, providers=["CPUExecutionProvider"])
    bound = runtime.run_bound(session, "cpu", list(expected), feeds(5))
    for name, value in zip(expected, bound, strict=True):
        np.testing.assert_array_equal(value, expected[name])


BAD_FILES = {
    "empty": (b"", "damaged, or not an ONNX model"),
    "text": (b"hello", "damaged, or not an ONNX model"),
    "truncated": (build()[:-700], "damaged, or not an ONNX model"),
    "foreign": (with_metadata(build(), {}), "not one written by `believer export`"),
    "newer": (build(format_version=FORMAT_VERSION + 1), "upgrade believer"),
    "not json": (with_metadata(build(), {METADATA_KEY: "{"}), "metadata are damaged"),
    "wrong type": (with_metadata(build(), {METADATA_KEY: "[1]"}), "metadata are damaged"),
    "empty field": (build((box((0,)), box((2,), path=("a",)))), "no elements"),
    "wrong memory": (build(memory_size=9), "does not fit its metadata"),
    "wrong belief": (build(code_size=2), r"belief_mean is float32\[1, 3\]"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_gets_one_line_that_names_it(case, tmp_path):
    content, cause = BAD_FILES[case]
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=cause) as caught:
        load(tmp_path / "bad.onnx")
    assert "bad.onnx" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_short_names_resolve_to_shipped_models(tmp_path, monkeypatch):
    (tmp_path / "maze.onnx").write_bytes(build(action=discrete(5)))
    monkeypatch.setattr(files, "_SHIPPED", tmp_path)
    assert load("maze").spec.action == discrete(5)
    with pytest.raises(ModelError, match=r"no model 'mace'.* one of maze"):
        load("mace")
    with pytest.raises(ModelError, match="believer export"):
        load(tmp_path)


def test_auto_keeps_a_small_model_on_the_cpu_and_says_why():
    model = Model(build(), "auto")
    assert model.device == "cpu"
    assert "too small" in model.device_reason


@pytest.mark.parametrize(
    ("gpu_overhead", "device", "on_gpu"),
    [(0.5, "cuda", [1, 3, 16, 300]), (10, "cuda", [16, 300]), (1000, "cpu", [])],
)
def test_auto_gives_the_gpu_only_the_batches_that_it_is_faster_for(
    monkeypatch, gpu_overhead, device, on_gpu
):
    """A CPU session stands in for the GPU, on a clock where each lane takes the CPU a second."""
    content, sent = build(memory=1024), []
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])

    def run_bound(session, device, outputs, feeds):
        sent.append(len(feeds["first"]))
        return session.run(outputs, feeds)

    def seconds(model, lanes):
        sent.clear()
        run(model, lanes)
        return gpu_overhead if sent else lanes

    def run(model, lanes):
        model.run(feeds(lanes) | {"memory": np.ones((lanes, 1024), np.float32)})

    monkeypatch.setattr(runtime, "_open_cuda_session", lambda *arguments: session)
    monkeypatch.setattr(runtime, "run_bound", run_bound)
    monkeypatch.setattr(Model, "seconds", seconds)
    model = Model(content, "auto")
    sent.clear()
    for lanes in 1, 3, 16, 300:
        run(model, lanes)
    assert (model.device, sent) == (device, on_gpu)


def test_an_unknown_device_is_refused():
    with pytest.raises(ModelError, match="unknown device 'tpu'"):
        Model(build(), "tpu")


def test_cuda_agrees_with_the_cpu_or_fails_loudly():
    content = build((box((4,)),), memory=1024)
    auto = Model(content, "auto")
    if "CUDA does not load" in auto.device_reason:
        assert auto.device == "cpu"
        with pytest.raises(ModelError, match=r"CUDA does not load.*--device cpu"):
            Model(content, "cuda")
        return
    inputs = feeds(64) | {"memory": np.ones((64, 1024), np.float32)}
    expected = Model(content).run(inputs)
    for name, value in Model(content, "cuda").run(inputs).items():
        np.testing.assert_allclose(value, expected[name], atol=1e-4)
