import json
import subprocess
import sys
from pathlib import Path

import pytest

from believer.errors import BelieverError
from believer.spec import Score
from believer.study import summary, sweep
from believer.study.job import Outcome
from believer.study.plan import read_jobs
from believer.train import Run
from tests.deploy.support import eventually

PLANS = Path(__file__).parents[2] / "plans"
PLAN = """
methods = ["recurrent"]
seeds = 1
episodes = 200
settings = { frames = 200_000, lanes = 128, policy.layers = [16], belief.memory = 16 }
tasks = [{ task = "t-maze", settings.env_args.length = 2 }, { task = "t-mase" }]
"""


def test_a_sweep_resumes_and_reports_a_failed_run(tmp_path):
    plan, out = tmp_path / "my plan.toml", tmp_path / "out"
    plan.write_bytes(PLAN.replace("\n", "\r\n").encode("utf-8-sig"))
    run = out / "runs" / read_jobs(plan)[0].name / "run"
    command = [sys.executable, "-m", "believer", "sweep", plan, "--out", out, "--jobs", "1"]
    with subprocess.Popen(command) as process:
        try:
            eventually((run / "last.safetensors").exists, seconds=120)
        finally:
            process.terminate()
    before = Run.open(run).metrics()
    assert not Run.open(run).finished

    (_, good), (_, bad) = sweep(plan, out, jobs=1)
    assert Run.open(run).metrics()[: len(before)] == before
    assert good.score.mean_return > 0.9
    assert "belief.extra_updates" in Run.open(run).chosen
    assert "did you mean 't-maze'" in bad.error
    assert "| t-mase | recurrent |  | failed |" in (out / "results.md").read_text()
    assert len(json.loads((out / "results.json").read_text())) == 2
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_gives_the_standard_error_over_seeds(tmp_path):
    (tmp_path / "plan.toml").write_text('tasks = [{ task = "tiger", label = "a|b" }]')
    scores = [Score(mean_return=value, stderr=0, episodes=2) for value in (1, 3)]
    outcomes = [Outcome(score=scores[0]), Outcome(error="it died"), Outcome(score=scores[1])]
    table = summary.table(list(zip(read_jobs(tmp_path / "plan.toml"), outcomes, strict=True)))
    assert "| a\\|b | believer | 2 ± 1 | 1, failed, 3 |" in table
    assert "it died" in table


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("additions", 78),
        ("baseline-search", 42),
        ("figure-5", 95),
        ("figure-6", 72),
        ("figure-8", 20),
        ("popgym", 39),
    ],
)
def test_the_checked_in_plans_give_every_method_equal_frames(name, runs):
    jobs = read_jobs(PLANS / f"{name}.toml")
    assert len({job.name for job in jobs}) == runs
    assert len({(job.task, job.config.frames) for job in jobs}) == len({job.task for job in jobs})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("settings.policy.entrpy = 1", "did you mean 'policy.entropy'"),
        ('methods = ["lstm"]', "methods.0 = 'lstm': Input should be 'believer'"),
        ("variants.a.tasks = ['tigre']", "names 'tigre', which `tasks` lacks"),
        ("variants.a.methods = ['recurrent']", "the plan has no runs"),
        ("seeds = 10_000\nmethods = ['believer', 'recurrent']", "more than 10,000 runs"),
    ],
)
def test_a_bad_plan_is_refused_before_anything_runs(tmp_path, line, message):
    (tmp_path / "plan.toml").write_text(f'{line}\ntasks = [{{ task = "tiger" }}]')
    with pytest.raises(BelieverError, match=message):
        sweep(tmp_path / "plan.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("task", ["env.py:make", "env:make"])
def test_an_edit_to_what_a_run_depends_on_gives_it_a_new_name(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"env.py": "from rules.pay import wage", "rules/pay.py": "wage = 1", "map.txt": "#"}
    Path("rules").mkdir()
    for name, text in (files | {"notes.py": ""}).items():
        Path(name).write_text(text)
    Path("plan.toml").write_text(
        f'tasks = [{{ task = "{task}", settings.env_args.map = "map.txt" }}]'
    )
    names = [read_jobs(Path("plan.toml"))[0].name]
    for name in [*files, "notes.py"]:
        Path(name).write_text(Path(name).read_text() + "\n# edited")
        names.append(read_jobs(Path("plan.toml"))[0].name)
    assert len(set(names)) == 4
    assert names[-1] == names[-2]
