"""Training on a GPU. Without one, all of this is skipped."""

import warnings

import pytest
import torch

from believer.deploy import load
from believer.envs import open_simulator
from believer.evaluate import evaluate
from believer.train import export, train
from believer.train.agent.memory.gru import GRU
from believer.train.config import settings
from believer.train.data.replay import Sources
from believer.train.methods import METHODS
from believer.train.networks.bundle import Networks
from believer.train.objectives import Shared, make_objectives
from believer.train.play.collectors import Order, open_collector
from believer.train.run.budget import Counters
from believer.train.run.repairs import Repairs
from believer.train.run.stopping import Stop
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


def waits_in_an_update(run, more):
    """How often the host waits for the GPU while learning from one rollout."""
    chosen = {"policy.epochs": 2 * more, "belief.refit": 2 * more, "representation.refit": more}
    config = settings.validate(settings.flatten(run.config.model_dump()) | chosen)
    networks = Networks(run.load("last").header.blueprint, config).cuda()
    generator, counters = torch.Generator("cuda"), Counters()
    shared = Shared(networks, generator, Sources(10_000, None), counters, Repairs())
    objectives = make_objectives(shared)

    def learn(rollout):
        shared.sources.store(rollout.experience)
        counters.updates += 1
        for objective in objectives:
            objective.learn(rollout, 0)

    with (
        open_simulator(config.task, config.lanes) as simulator,
        open_collector(simulator, Stop(), networks, generator, 0, 0) as collector,
    ):
        for number in range(7):
            collector.order(networks.weights(), Order(number, config.policy.horizon, 60, 0.5, 0))
            rollout = collector.take()
            if number < 6:
                learn(rollout)
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            learn(rollout)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("method", METHODS)
def test_more_gradient_steps_add_no_waits_for_the_gpu(method, tmp_path):
    run = quickly("tiger", tmp_path, method=method, device="cpu", frames=8000)
    assert waits_in_an_update(run, more=4) == waits_in_an_update(run, more=1) > 0
