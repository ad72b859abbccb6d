"""Files of each format still open. Never make these fixtures again: add a migration."""

import shutil
from pathlib import Path

import pytest

from believer.deploy import load
from believer.evaluate import evaluate
from believer.study import report
from believer.train import Run, export, train

# A T-maze of length 3. Its stored sessions need Redis: see tests/deploy/server/test_stored.py.
FORMATS = Path(__file__).parent / "formats"
LEFT_CUE, CORRIDOR, JUNCTION = 2, 0, 1
FORWARD, LEFT = 0, 1


@pytest.mark.parametrize(
    ("version", "code"),
    [("1", [1.6008, -1.1173, -1.8183, 0.1512]), ("2", [1.9721, -1.2831, 0.0676, -1.1554])],
)
def test_a_model_acts_and_believes_as_it_did(version, code):
    with load(FORMATS / version / "model.onnx") as agent:
        session = agent.session(seed=7, belief=True)
        actions = [session.act(seen) for seen in (LEFT_CUE, CORRIDOR, CORRIDOR, JUNCTION)]
    assert actions == [FORWARD, FORWARD, FORWARD, LEFT]
    assert session.belief.mean == pytest.approx(code, abs=1e-3)


def test_a_snapshot_still_remembers_its_cue():
    with load(FORMATS / "2/model.onnx") as agent:
        session = agent.session(restore=(FORMATS / "2/snapshot.bin").read_bytes())
        assert [session.act(CORRIDOR), session.act(JUNCTION)] == [FORWARD, LEFT]


@pytest.mark.parametrize(("version", "distance"), [("1", 0.005), ("2", 0.001)])
def test_a_run_is_examined_exported_reported_and_taken_further(version, distance, tmp_path):
    run = Run.open(shutil.copytree(FORMATS / version / "run", tmp_path / "run"))
    measured, verdict = run.examine()
    assert (verdict.failed, measured.bayes_distance) == (None, pytest.approx(distance, abs=0.001))
    assert evaluate(export(run, tmp_path / "model.onnx")).mean_return > 0.97
    assert "Verdict: reached" in report([run], tmp_path / "page.html").read_text()
    brief = {"frames": 6000, "lanes": 16, "env_args": {"length": 3}, "quiet": True}
    heir = train("t-maze", tmp_path / "heir", init=str(run.path), **brief)
    assert heir.load("best").header.scores.earned.mean_return > 0.9
    header = train("t-maze", run, resume=True, frames=36_000, quiet=True).load("last").header
    assert header.counters.frames > 35_900
    assert header.scores.training.mean_return > 0.9
