"""`train(callback=...)`, its example, and training in a notebook."""

import runpy
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from believer.train import Run
from tests.train.toys import QUICK, Recall, quickly

ROOT = Path(__file__).parents[3]


class Paying(Recall):
    pay = 0

    def step(self, action):
        observation, _, ended, cut, info = super().step(action)
        return observation, self.pay * ended, ended, cut, info | {"pay": self.pay}


@pytest.mark.parametrize(("workers", "overlap"), [(0, False), (0, True), (2, True)])
def test_a_callback_sees_each_rollout_steers_the_lanes_and_stops(tmp_path, workers, overlap):
    seen = []

    def callback(progress):
        seen.append((progress.frames, progress.metrics["info/pay"]))
        if len(seen) == 2:
            progress.set("pay", 7)
            assert progress.call("pay") == [7] * 32
        if len(seen) == 5:
            progress.stop()

    options = {"workers": workers, "overlap": overlap, "method": "memoryless"}
    run = quickly(Paying, tmp_path / "run", callback=callback, frames=30_000, **options)
    frames, pays = zip(*seen, strict=True)
    assert frames == tuple(range(frames[0], frames[0] + 5 * 512, 512))
    assert pays == (0, 0, 0 if overlap else 7, 7, 7)
    assert run.finished
    header = run.load("best").header
    assert header.scores.earned.mean_return == 7  # The held-out episodes heard the call too.
    assert header.counters.frames < 10_000
    assert run.metrics()[-1]["info/pay"] == 7
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert events.Scalars("policy/info/pay")[-1].value == 7


def test_a_callback_that_raises_loses_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        quickly(Recall, tmp_path / "run", callback=lambda _: 1 / 0, method="memoryless")
    assert Run.open(tmp_path / "run").load("last").header.counters.updates == 1


@pytest.mark.slow
def test_the_example_follows_its_curriculum_and_logs_to_mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mlflow = pytest.importorskip("mlflow")
    runpy.run_path(ROOT / "examples/curriculum.py")["main"](tmp_path, overrides=QUICK, quiet=True)
    logged = mlflow.last_active_run().info.run_id
    delays = [m.value for m in mlflow.MlflowClient().get_metric_history(logged, "info/delay")]
    assert (delays[0], delays[-1]) == (2, 6)
    assert 4 in delays
    assert Run.open(tmp_path / "delay").load("last").header.counters.frames < 150_000


CELL = """
from believer.train import train
from tests.train.toys import QUICK, Recall
run = train(Recall, {out!r}, overrides=QUICK, frames=6000, overlap=True, workers=2)
print("finished:", run.finished)
"""


@pytest.mark.slow
def test_training_in_a_jupyter_kernel_draws_a_bar(tmp_path):
    manager = pytest.importorskip("jupyter_client.manager")
    kernel = manager.KernelManager(transport="ipc", connection_file=str(tmp_path / "k.json"))
    kernel.start_kernel(cwd=ROOT)
    client, streams = kernel.client(), {"stdout": "", "stderr": ""}

    def hear(message):
        if message["msg_type"] == "stream":
            streams[message["content"]["name"]] += message["content"]["text"]

    try:
        client.start_channels()
        client.wait_for_ready(60)
        cell = CELL.format(out=str(tmp_path / "run"))
        reply = client.execute_interactive(cell, output_hook=hear, timeout=200)["content"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert reply["status"] == "ok", reply
    assert streams["stdout"] == "finished: True\n"
    assert "The agent sees" in streams["stderr"]
    assert any("█" in line and "frames" in line for line in streams["stderr"].split("\r"))
