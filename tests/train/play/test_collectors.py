"""Playing in a forked process while the learner learns."""

import os
import signal

import psutil
import pytest
import torch

from believer.envs.simulator import SimulatorError
from believer.train import train
from tests.train.toys import MAZE, QUICK, Recall, quickly


def noting_its_process(folder):
    class Noting(Recall):
        def close(self):
            (folder / f"closed in {os.getpid()}").touch()

    return Noting


@pytest.mark.parametrize("workers", [0, 2])
def test_an_overlapped_run_learns_within_its_frames_and_leaves_no_process(workers, tmp_path):
    before = psutil.Process().children()
    run = quickly(Recall, tmp_path, overlap=True, workers=workers)
    header = run.load("last").header
    assert header.scores.training.mean_return > 0.9
    assert 15_900 < header.counters.frames <= 16_000
    assert psutil.Process().children() == before


@pytest.mark.slow
@pytest.mark.parametrize("method", ["believer", "recurrent"])
def test_a_seed_gives_the_same_agent_with_a_second_process_and_without(method, tmp_path):
    first, second = (
        quickly("t-maze", tmp_path / str(overlap), overlap=overlap, method=method, **MAZE).load(
            "last"
        )
        for overlap in (True, None)
    )
    assert first.header.scores.training.mean_return > 0.9
    torch.testing.assert_close(first.tensors, second.tensors, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("options", "processes"),
    [
        ({"workers": None, "minutes": 1}, min(2, len(os.sched_getaffinity(0)))),
        ({"workers": None}, min(2, len(os.sched_getaffinity(0)))),
        ({"workers": None, "overlap": False}, 1),
        ({"workers": 0, "minutes": 1}, 1),
    ],
    ids=["minutes", "frames", "no overlap", "no workers"],
)
def test_a_spare_core_plays_unless_it_is_told_not_to(options, processes, tmp_path):
    task, settings = noting_its_process(tmp_path), QUICK | options
    train(task, tmp_path / "run", overrides=settings, frames=2000, lanes=8, quiet=True)
    assert len(list(tmp_path.glob("closed in *"))) == processes


def test_continuous_control_plays_the_latest_weights_where_frames_are_the_budget(tmp_path):
    usual, fresh, stale = (
        quickly("tracking", tmp_path / str(overlap), frames=5000, overlap=overlap).load("last")
        for overlap in (None, False, True)
    )
    name = "model.agent.policy.actor.0.weight"
    assert usual.tensors[name].equal(fresh.tensors[name])
    assert not usual.tensors[name].equal(stale.tensors[name])


@pytest.mark.parametrize("fault", ["ZeroDivisionError", "Killed"])
def test_a_failure_in_the_fork_is_named_and_the_run_resumes(fault, tmp_path):
    parent, mended = os.getpid(), []

    class Fragile(Recall):
        def step(self, action):
            if os.getpid() != parent and not mended:
                os.kill(os.getpid(), signal.SIGKILL) if fault == "Killed" else 1 / 0
            return super().step(action)

    with pytest.raises(SimulatorError, match=fault):
        quickly(Fragile, tmp_path, overlap=True)
    mended.append(True)
    assert train(Fragile, tmp_path, resume=True, quiet=True).finished
