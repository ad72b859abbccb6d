"""The verdict on real runs of known quality, and that the diagnostics measure what they claim."""

import shlex

import gymnasium
import pytest
import torch
from typer.testing import CliRunner

from believer.cli import app
from believer.train import Run, train
from believer.train.diagnose.diagnostics import beliefs_of, diagnose
from benchmarks.tasks.plant import UnstablePlant
from tests.train.toys import Endless, Recall, quickly

FROZEN = {"policy": {"rate": 1e-9}}
BLIND = {"belief": {"updates": 0, "refit": 0}, "repair": False}
CRUSHED = {
    "representation": {"kl": 1000.0},
    "belief": {"state": 0, "foresight": 0},
    "repair": False,
}
QUICKEST = {"method": "memoryless"}


class Solvable(Recall):
    reward_threshold = 0.9


def long_episodes():
    return gymnasium.wrappers.TimeLimit(Endless(), 400)


class Unending(Endless):
    """Costs 1 a step whatever is done."""

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, -1.0, *rest


RUNS = {
    "an optimum": ("t-maze", {"env_args": {"length": 2}, "frames": 24_000}, "reached"),
    "a threshold": (Solvable, {}, "reached"),
    "a target per step": (Endless, {"target": 0.45}, "reached"),
    "a target out of reach": (Solvable, {"target": 1.5}, "levelled"),
    "no end": (Endless, {}, "levelled"),
    "long episodes": (long_episodes, {}, "levelled"),
    "a return's target, by a step's reward": (long_episodes, {"target": 0.1, **FROZEN}, "failed"),
    "guessing": ("sphinx", QUICKEST, "levelled improving unknown failed"),
    "listening for ever": ("tiger", {"frames": 30_000, **QUICKEST}, "levelled improving unknown"),
    "a threshold missed": (Solvable, QUICKEST, "failed"),
    "no memory": ("t-maze", {"env_args": {"length": 2}, **QUICKEST}, "failed"),
    "no memory, and no end": (Endless, QUICKEST, "failed"),
    "no memory, and long episodes": (long_episodes, QUICKEST, "failed"),
    "running away": (UnstablePlant, {**FROZEN, **QUICKEST}, "failed"),
    "a thousand frames": ("tiger", {"frames": 1000}, "unknown"),
    "a hundred steps": (Recall, {"frames": 3200}, "unknown"),
    "nothing to tell by": (Unending, {"target": -50, **QUICKEST}, "unknown"),
}


@pytest.mark.parametrize("case", RUNS)
def test_the_verdict_on_a_run_of_known_quality(case, tmp_path):
    task, options, words = RUNS[case]
    _, verdict = quickly(task, tmp_path, **options).examine()
    assert verdict.word in words.split(), verdict
    assert str(verdict).splitlines()[-1].split()[:2] == ["Verdict:", verdict.word]


def test_a_good_run_with_no_goal_has_levelled(tmp_path):
    # Recall hides three directions of about equal variance, and the code needs room for each.
    measured, verdict = quickly(Recall, tmp_path, representation={"detail_size": 3}).examine()
    assert (verdict.word, verdict.failed) == ("levelled", None)
    assert "better may exist" in verdict.advice
    assert measured.code_holds > 0.8
    assert measured.history_sharpens > 0.95


@pytest.mark.parametrize(
    ("phase", "broken", "cause"),
    [
        ("representation", CRUSHED, "representation.kl=1000"),
        ("belief", BLIND | {"policy": {"oracle": 0, "rate": 3e-4}}, "belief.updates=0"),
        ("policy", FROZEN, "policy.rate=1e-09"),
    ],
)
def test_a_failure_names_its_phase_and_the_settings_to_undo(phase, broken, cause, tmp_path):
    _, verdict = quickly(Recall, tmp_path, **broken).examine()
    assert (verdict.word, verdict.failed) == ("failed", phase), verdict
    assert cause in verdict.advice


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phase", "broken"), [("representation", CRUSHED), ("belief", BLIND), ("policy", FROZEN)]
)
def test_the_broken_phase_is_named_on_tiger_too(phase, broken, tmp_path):
    """Any policy that learns beats random play there, if only by listening."""
    _, verdict = quickly("tiger", tmp_path, **broken).examine()
    expected = ("failed", phase) if phase == "policy" else ("levelled", None)
    assert (verdict.word, verdict.failed) == expected, verdict
    assert f"the {phase} " in verdict.advice.lower()
    assert f"{phase}." in verdict.advice


def test_a_target_ends_the_run_and_a_higher_one_resumes_it(tmp_path):
    run = quickly(Recall, tmp_path, frames=200_000, target=0.6)
    frames = run.load("last").header.counters.frames
    assert run.finished
    assert run.examine()[1].word == "reached"
    assert frames < 40_000
    higher = train(Recall, tmp_path, resume=True, target=0.98, quiet=True)
    assert frames < higher.load("last").header.counters.frames < 190_000
    assert higher.load("best").header.scores.earned.mean_return > 0.97


@pytest.mark.slow
def test_the_command_of_an_improving_run_resumes_it(tmp_path):
    policy = {"rate": 7e-4, "exploration": 0, "information": 0, "epochs": 1}
    slowly = {"policy": policy, "anneal": False, "frames": 40_000}
    _, verdict = quickly("tests.train.toys:Recall", tmp_path / "my run", **slowly).examine()
    assert verdict.word == "improving", verdict
    result = CliRunner().invoke(app, shlex.split(verdict.advice.partition(": believer ")[2]))
    assert result.exit_code == 0, result.output
    assert Run.open(tmp_path / "my run").load("last").header.counters.frames > 79_000


def test_distance_from_bayes_and_calibration(tmp_path):
    run = quickly("tiger", tmp_path, frames=40_000, representation={"refit": 0})
    model, held_out = run.load("best").build(run.config), run.held_out()
    measured = diagnose(model, held_out)
    assert measured.bayes_distance < 0.1
    assert measured.error_over_spread == pytest.approx(1, abs=0.15)

    episodes = held_out.experience
    left = model.representation.code([torch.zeros_like(episodes.flatten().state[0])])
    always_left = beliefs_of(model.agent, episodes).reveal(left, torch.ones(len(left)).bool())
    stubborn = diagnose(model, held_out, always_left)
    right = held_out.exact["probabilities"][held_out.exact["states.0"].flatten() == 1]
    assert stubborn.bayes_distance == pytest.approx(right.mean().item(), abs=1e-5)
    assert stubborn.error_over_spread > 3
