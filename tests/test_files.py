"""A write that fails is named, and leaves earlier results whole.

The kernel's limit on a file's size stands in for a full disk: both cut a write short.
"""

import contextlib
import resource
from unittest import mock

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from believer.errors import BelieverError
from believer.evaluate import record
from believer.study import report
from believer.train import Run, export, train
from tests.train.toys import quickly


@contextlib.contextmanager
def no_room_beyond(size, name):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with (  # noqa: PT012
        mock.patch("sys.dont_write_bytecode", True),  # An import would leave its cache cut short.
        pytest.raises(BelieverError, match=f"cannot write .*{name}.*: File too large"),
    ):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_an_earlier_model_report_and_recording_stay(tmp_path):
    run = quickly("tiger", tmp_path / "run", frames=3000)
    writers = {
        "model.onnx": lambda out: export(run, out),
        "page.html": lambda out: report([run], out),
        "episode.gif": lambda out: record("sphinx", out),
    }
    for name, write in writers.items():
        (tmp_path / name).write_text("earlier")
        with no_room_beyond(1000, name):
            write(tmp_path / name)
        assert (tmp_path / name).read_text() == "earlier"
    assert {file.name for file in tmp_path.iterdir()} == {"run", *writers}


def test_a_run_keeps_its_checkpoint_and_resumes(tmp_path):
    run = quickly("tiger", tmp_path, frames=3000)
    saved = (tmp_path / "last.safetensors").read_bytes()
    with no_room_beyond(len(saved) // 2, "last.safetensors"):
        train("tiger", tmp_path, resume=True, frames=6000, quiet=True)
    assert (tmp_path / "last.safetensors").read_bytes() == saved
    with no_room_beyond((tmp_path / "metrics.jsonl").stat().st_size + 10, "metrics.jsonl"):
        run.log({"phase": "policy", "frames": 3000})
    train("tiger", tmp_path, resume=True, frames=6000, quiet=True)
    assert Run.open(tmp_path).load("last").header.counters.frames > 5900
    logged = [row["reward"] for row in run.metrics() if row["phase"] == "policy"]
    curve = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("policy/reward")
    assert pytest.approx(logged[-1]) == curve[-1].value


def test_a_run_that_could_not_begin_leaves_its_folder_free(tmp_path):
    with no_room_beyond(100, "run.json"):
        quickly("tiger", tmp_path, frames=3000)
    assert quickly("tiger", tmp_path, frames=3000).finished
