"""The commands, as a user types them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from believer.cli.options import parse_pairs
from benchmarks.serving.processes import Believer

EXAMPLE = Path(__file__).parents[1] / "examples" / "thermostat"


def python(*words, cwd=None):
    return subprocess.run(
        [sys.executable, *map(str, words)], capture_output=True, text=True, cwd=cwd
    )


def test_the_guide_goes_from_an_environment_file_to_a_served_agent(tmp_path):
    task, run, model = f"{EXAMPLE}/room.py:make", tmp_path / "my run", tmp_path / "room.onnx"
    trained = python(
        "-m", "believer", "train", task, "--out", run, "--frames", 150_000, "--set", "workers=0"
    )
    assert trained.returncode == 0, trained.stderr
    assert "The agent sees:  observation.thermometer" in trained.stderr
    assert "Privileged:      state" in trained.stderr
    assert trained.stdout.splitlines()[-1] == "Verdict: no fault found."
    assert list((run / "tensorboard").glob("events.*"))

    assert python("-m", "believer", "export", run, "--out", model).stdout == f"{model}\n"
    scored = python("-m", "believer", "evaluate", model, "--task", task, "--json")
    assert json.loads(scored.stdout)["mean_return"] > -65  # A heater left at half gets about −300.
    with Believer(model) as server:
        controlled = python(EXAMPLE / "control.py", server.address)
    assert len(controlled.stdout.splitlines()) == 6, controlled.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train sfinx --out run", "did you mean 'sphinx'"),
        ("train sphinx --out run --set policy.entrpy=1", "did you mean 'policy.entropy'"),
        ("train CartPole-v1 --out run --state info:absent", "absent"),
        ("export run --out model.onnx", "not a run folder"),
    ],
)
def test_a_mistake_gets_a_short_error_and_leaves_nothing(words, message, tmp_path):
    result = python("-m", "believer", *words.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_training_without_torch_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; from believer.cli import main; main()"
    result = python("-c", script, "train", "sphinx", "--out", "unused")
    assert (
        result.stderr
        == 'error: training needs torch: in the source folder, run `pip install ".[train]"`\n'
    )


def test_values_are_read_as_people_type_them():
    pairs = ["a=1", "b = .5", "c=True", "d=false", "e=[64, 64]", "f=x=y", "g=1_000", "h=1e-3"]
    expected = [1, 0.5, True, False, [64, 64], "x=y", 1000, 0.001]
    assert list(parse_pairs(pairs).values()) == expected
