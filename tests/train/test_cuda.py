"""Training on a GPU. Without one, all of this is skipped."""

import pytest
import torch

from believer.deploy import load
from believer.evaluate import evaluate
from believer.train import export, train
from believer.train.agent.memory.gru import GRU
from believer.train.methods import METHODS
from tests.train.toys import MAZE, SURPRISED, Cart, Recall, quickly

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_the_maze_as_it_does_on_a_cpu(method, tmp_path):
    # Only its reward teaches the sequential VAE to keep the cue.
    options = MAZE | {"representation": {"reward": 150} if method == "sequential-vae" else {}}
    run = quickly("t-maze", tmp_path / "run", method=method, device="cuda", **options)
    score = evaluate(export(run, tmp_path / "m.onnx"), episodes=2000).mean_return
    assert score == pytest.approx(0 if method == "memoryless" else 1, abs=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"belief": {"attention": 32}},
        {"policy": {"own_memory": True}},
        {"algorithm": "replay", "frames": 6000, "lanes": 8},
        {"algorithm": "replay", "frames": 6000, "lanes": 8, "method": "recurrent"},
    ],
    ids=str,
)
def test_each_memory_and_algorithm_learns_to_recall(options, tmp_path):
    run = quickly(
        Recall, tmp_path / "run", device="cuda", replay={"reuse": 48, "rate": 0.005}, **options
    )
    assert evaluate(export(run, tmp_path / "m.onnx"), Recall, episodes=200).mean_return > 0.9


def test_a_run_that_chooses_its_settings_ends_with_a_surprise(tmp_path):
    run = train(Cart, tmp_path / "run", device="cuda", frames=60_000, quiet=True, **SURPRISED)
    assert run.examine()[1].word != "failed"
    with load(export(run, tmp_path / "m.onnx")) as agent, agent.session(belief=True) as session:
        session.act(Cart().reset(seed=0)[0])
        assert 0 <= session.belief.surprise <= 1


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")], ids="-".join)
def test_a_run_resumes_on_the_other_device(devices, tmp_path):
    before = quickly(Recall, tmp_path, device=devices[0]).load("last")
    run = train(Recall, tmp_path, resume=True, device=devices[1], frames=20_000, quiet=True)
    after = run.load("last")
    assert after.tensors["policy.adam.0.step"] > before.tensors["policy.adam.0.step"] > 0
    assert after.header.scores.training.mean_return > 0.9


def test_a_replayed_sequence_gives_the_cpus_outputs_and_gradients():
    gru = GRU(8, 16)
    for _ in range(3):  # The first is recorded, and the others replay it on new numbers.
        given = torch.randn(9, 4, 8), torch.randn(4, 16), torch.rand(9, 4) < 0.2
        results = []
        for device in ("cpu", "cuda"):
            output = gru.to(device)(*(tensor.to(device) for tensor in given))
            gradients = torch.autograd.grad(output.square().sum(), list(gru.parameters()))
            results.append([tensor.cpu() for tensor in (output, *gradients)])
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
