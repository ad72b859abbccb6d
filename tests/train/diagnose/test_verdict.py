"""The verdict blames the phase that was broken, and the diagnostics measure what they claim."""

import pytest
import torch

from believer.train.diagnose.diagnostics import beliefs_of, diagnose
from tests.train.toys import Recall, quickly

BROKEN = {
    "representation": {"representation": {"kl": 1000.0}},
    "belief": {"belief": {"updates": 0, "refit": 0}},
    "policy": {"policy": {"rate": 1e-9}},
}


def test_a_good_run_passes(run):
    measured, verdict = run.examine()
    assert verdict.failed is None
    assert measured.code_holds > 0.8
    assert measured.history_sharpens > 0.95


@pytest.mark.parametrize("phase", BROKEN)
@pytest.mark.parametrize("task", [Recall, "tiger"])
def test_the_broken_phase_is_named(task, phase, tmp_path):
    _, verdict = quickly(task, tmp_path, repair=False, **BROKEN[phase]).examine()
    assert verdict.failed == phase, verdict
    assert f"{phase}." in verdict.advice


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
