"""The docs' links lead somewhere, their settings and options exist, and their examples run."""

import ast
import asyncio
import functools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import typer

import believer.train
from believer.cli import app
from believer.deploy import load
from believer.envs import open_simulator
from believer.study.plan import read_jobs
from believer.train.config import settings
from benchmarks.serving.processes import Believer
from tests.train.toys import SURPRISED, Recall, quickly

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]
ADDRESS = "127.0.0.1:50051"


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    """The words after `believer` in each command that a page shows."""
    lines = re.findall(r"^ *believer ((?:.*\\\n)*.*)", page.read_text(), re.MULTILINE)
    words = [
        shlex.split(line.replace("\\\n", ""), comments=True) for line in lines if "'" not in line
    ]
    return [each for each in words if each[0] in typer.main.get_command(app).commands]


def execute(source, **names):
    code = compile(source, "<docs>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if waiting := eval(code, names):
        asyncio.run(waiting)
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for name, *words in commands(page):
        typer.main.get_command(app).commands[name].make_context(name, words)


def test_the_example_files(tmp_path):
    (tmp_path / "plan.toml").write_text(blocks("judging.md", "toml")[0])
    assert len(read_jobs(tmp_path / "plan.toml")) == 3 * 3 + 5 * 2
    (tmp_path / "config.toml").write_text(blocks("training.md", "toml")[0])
    assert settings.resolve("mine", settings.gather(tmp_path / "config.toml")).lanes == 32


def test_the_guide_goes_from_an_environment_file_to_a_served_agent(tmp_path):
    folder = shutil.copytree(ROOT / "examples/thermostat", tmp_path / "my é/examples/thermostat")

    def python(*words):
        result = subprocess.run(
            [sys.executable, *words], capture_output=True, text=True, cwd=folder
        )
        assert result.returncode == 0, result.stderr
        return result

    train, export, evaluate, serve = commands(ROOT / "docs/guide.md")[:4]
    # In frames, so that a slow machine learns as much as a fast one.
    trained = python("-m", "believer", *train[: train.index("--minutes")], "--frames", "40000")
    assert "The agent sees:  observation.thermometer" in trained.stderr
    assert "Privileged:      state" in trained.stderr
    assert re.match("Verdict: (improving|levelled) - ", trained.stdout.splitlines()[-1])
    assert python("-m", "believer", *export).stdout == f"{export[-1]}\n"
    scored = python("-m", "believer", *evaluate, "--json")
    assert json.loads(scored.stdout)["mean_return"] > -65  # A heater left at half gets about −300.
    with Believer(*serve[1:], cwd=folder) as server:
        assert len(python("control.py", server.address).stdout.splitlines()) == 6


@pytest.mark.slow
def test_the_recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "benchmarks/tasks", "benchmarks/tasks")
    robot, operations = blocks("guide.md", "python")
    quickly("benchmarks/tasks/machine.py:Machine", "runs/machine", frames=40_000)
    assert execute(operations)["agent"].difference > 0

    run = quickly("tracking", "runs/hopper", frames=8000, **SURPRISED)  # It needs no MuJoCo.
    believer.train.export(run, "runs/hopper.onnx")
    readings, applied = iter([0.1, 0.0, 0.1] + [1e4] * 20), []
    machine = SimpleNamespace(
        is_on=lambda: True,
        positions=lambda: [next(readings)],
        make_safe=lambda torque: torque.clip(-0.9, 0.9),
        apply=applied.append,
    )
    execute(robot, robot=machine)
    assert 3 <= len(applied) < 20


def test_the_environment_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    door, _teams, recording, belief, inspection = blocks("environments.md", "python")
    Path("door.py").write_text(f"{door}\n{belief}\nDoor.exact_belief = exact_belief\n")
    assert max(execute(inspection)["belief"].probabilities) == 1
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    execute(f"{door}\n{recording}")
    run = quickly("door.py:Door", "run", data="door-v0")
    assert run.load("best").header.scores.training.mean_return > 0.9
    assert execute(blocks("tasks.md", "python")[0])["envs"].num_envs == 256


def test_the_training_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        believer.train, "train", functools.partial(believer.train.train, frames=4000)
    )
    training, encoder, _hooks = blocks("training.md", "python")
    execute(training)
    assert load("sphinx.onnx").spec.task == "sphinx"
    assert execute(encoder)["encoder"](Recall.observation_space).embedding_dim == 32


def test_the_hooks_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(believer.train, "train", functools.partial(quickly, frames=6000))
    execute(blocks("training.md", "python")[2])
    assert 2000 < int(capsys.readouterr().out.splitlines()[-1].split()[0]) < 5000


def test_the_evaluation_example():
    assert execute(blocks("judging.md", "python")[0])["model"].difference > 5


def test_a_model_runs_on_onnxruntime_alone(monkeypatch):
    monkeypatch.chdir(ROOT)
    execute(blocks("interfaces.md", "python")[0])


def test_the_serving_examples():
    episodes, overriding, lanes, saving, awaiting, _belief, robot = blocks("serving.md", "python")
    (readme,) = blocks("../README.md", "python")
    observation, _ = gymnasium.make("believer/Sphinx-v0").reset()
    with open_simulator("sphinx", 256) as simulator:
        (observations,) = simulator.reset(0).observation
    given = {"observation": observation, "other": 1, "starts": np.ones(256, bool), "BRAKE": 0}
    given |= {"observations": observations, "two_observations": observations[:2]}
    with Believer("sphinx") as server:
        for source in (readme, episodes, awaiting):
            assert "action" in execute(source.replace(ADDRESS, server.address), **given)
    with load("sphinx") as agent, agent.session() as session:
        assert len(execute(lanes, agent=agent, **given)["actions"]) == 2
        execute(re.sub(".*mask=.*", "", overriding), session=session, **given)  # Sphinx has none.
        restored = execute(saving, agent=agent, session=session)["session"]
        assert restored.snapshot() == session.snapshot()
        readings, applied = iter([observation] * 3), []
        machine = SimpleNamespace(observe=readings.__next__, apply=applied.append)
        with pytest.raises(StopIteration):
            execute(robot, robot=machine, session=session, **given)
        assert len(applied) == 3


def test_the_map_of_the_code_names_exactly_what_is_there():
    page = (ROOT / "docs/method.md").read_text().partition("## The code")[2]
    named = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)))
    assert set(named) == {path.stem for path in (ROOT / "believer").glob("[a-z]*")} - {"py"}
