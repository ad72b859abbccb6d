"""The host waits for a GPU a fixed number of times for each rollout."""

import warnings

import pytest
import torch

from believer.envs import open_simulator
from believer.train.config import settings
from believer.train.data.replay import Sources
from believer.train.methods import METHODS
from believer.train.networks.bundle import Networks
from believer.train.objectives import Shared, make_objectives
from believer.train.play.collectors import Order, open_collector
from believer.train.run.budget import Counters
from believer.train.run.repairs import Repairs
from believer.train.run.stopping import Stop
from tests.train.toys import quickly

READS = {"nonzero", "item", "tolist", "cpu", "numpy", "__bool__", "__int__", "__float__"}


class Reads(torch.overrides.TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in READS
        return function(*args, **kwargs or {})


def reads_on_a_cpu(work):
    """These would wait on a GPU, so most such faults show without one."""
    with Reads() as reads:
        work()
    return reads.count


def waits_for_cuda(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def waits_in_an_update(run, device, more):
    chosen = {"policy.epochs": 2 * more, "belief.refit": 2 * more, "representation.refit": more}
    config = settings.validate(settings.flatten(run.config.model_dump()) | chosen)
    networks = Networks(run.load("last").header.blueprint, config).to(device)
    generator, counters = torch.Generator(device), Counters()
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
    count = waits_for_cuda if device == "cuda" else reads_on_a_cpu
    return count(lambda: learn(rollout))


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("method", "device"),
    [
        ("believer", "cpu"),
        ("unbiased-asymmetric", "cpu"),
        *(pytest.param(method, "cuda", marks=needs_cuda) for method in METHODS),
    ],
)
def test_more_gradient_steps_add_no_waits(method, device, tmp_path):
    run = quickly("tiger", tmp_path, method=method, frames=8000)
    assert waits_in_an_update(run, device, more=4) == waits_in_an_update(run, device, more=1) > 0
