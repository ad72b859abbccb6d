"""An environment that hangs defeats neither the minutes nor a signal."""

import subprocess
import sys
import time

import pytest

from believer.envs.simulator import SimulatorError
from believer.train import Run, train
from believer.train.run import stopping
from tests.deploy.support import eventually
from tests.train.toys import Recall, quickly


def hanging(marker, hang):
    class Hanging(Recall):
        steps = 0

        def step(self, action):
            self.steps += 1
            while self.steps == 200 and not marker.exists():
                marker.touch()
                try:
                    hang()
                except Exception:
                    marker.unlink()
            return super().step(action)

    return Hanging


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"overlap": True}], ids=str)
def test_the_minutes_end_a_hung_step(options, tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "DEADLINE_GRACE", 1)
    late_by, marker = stopping.Stop._late_by, tmp_path / "hung"

    def once_it_hangs(stop):
        stop.deadline = 0 if marker.exists() else stop.deadline  # The minutes are over.
        return late_by(stop)

    task = hanging(marker, lambda: time.sleep(600))
    with monkeypatch.context() as patch:
        patch.setattr(stopping.Stop, "_late_by", once_it_hangs)
        with pytest.raises(SimulatorError, match=r"minutes ran out.* had not answered for \d+ s"):
            quickly(task, tmp_path / "run", minutes=10, **options)
    assert Run.open(tmp_path / "run").load("last").header.counters.frames > 5000
    assert train(task, tmp_path / "run", resume=True, quiet=True).finished


SCRIPT = """
import ctypes, pathlib, time
from believer.command import run_command
from believer.train.run import stopping
from tests.train.run.test_stopping import hanging, quickly

def deadlock():
    lock = ctypes.create_string_buffer(64)
    ctypes.CDLL(None).pthread_mutex_lock(lock), ctypes.CDLL(None).pthread_mutex_lock(lock)

stopping.SIGNAL_GRACE, stopping.LAST_RESORT = {grace}, 0.5
folder = pathlib.Path({folder!r})
run_command(lambda: quickly(hanging(folder / "hung", {hang}), folder / "run"))
"""


@pytest.mark.parametrize(
    ("hang", "signals"), [("lambda: time.sleep(600)", 2), ("deadlock", 1)], ids=["twice", "in C"]
)
def test_a_signal_saves_a_hung_run_and_names_the_line(hang, signals, tmp_path):
    script = SCRIPT.format(folder=str(tmp_path), hang=hang, grace=0.2 if signals == 1 else 600)
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as run:
        try:
            eventually((tmp_path / "hung").exists, seconds=120)
            for _ in range(signals):
                time.sleep(0.3)
                run.terminate()
            said = run.communicate(timeout=60)[1]
        finally:
            run.kill()
    assert run.returncode == 1
    assert said.startswith("error: stopped by SIGTERM; the environment had not answered")
    assert "(<string>, line" in said
    assert Run.open(tmp_path / "run").load("last").header.counters.frames > 5000
