"""Files of each released format still open. Never make these fixtures again: add a migration."""

import shutil
from pathlib import Path

import pytest

from believer.deploy import load
from believer.evaluate import evaluate
from believer.study import report
from believer.train import Run, export, train

# A T-maze of length 3. Its stored session needs Redis: see tests/deploy/server/test_stored.py.
FIRST = Path(__file__).parent / "formats/1"
LEFT_CUE, CORRIDOR, JUNCTION = 2, 0, 1
FORWARD, LEFT = 0, 1


def test_a_model_acts_and_believes_as_it_did():
    with load(FIRST / "model.onnx") as agent, agent.session(seed=7, belief=True) as session:
        actions = [session.act(seen) for seen in (LEFT_CUE, CORRIDOR, CORRIDOR, JUNCTION)]
    assert actions == [FORWARD, FORWARD, FORWARD, LEFT]
    assert session.belief.mean == pytest.approx([1.6008, -1.1173, -1.8183, 0.1512], abs=1e-3)


def test_a_run_is_examined_exported_reported_and_resumed(tmp_path):
    run = Run.open(shutil.copytree(FIRST / "run", tmp_path / "run"))
    measured, verdict = run.examine()
    assert (verdict.failed, measured.bayes_distance) == (None, pytest.approx(0.005, abs=0.001))
    assert evaluate(export(run, tmp_path / "model.onnx")).mean_return > 0.97
    assert "Verdict: reached" in report([run], tmp_path / "page.html").read_text()
    header = train("t-maze", run, resume=True, frames=36_000, quiet=True).load("last").header
    assert header.counters.frames > 35_900
    assert header.scores.training.mean_return > 0.9
