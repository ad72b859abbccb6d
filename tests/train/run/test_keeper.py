"""The best checkpoint has earned its score, and the score is free of selection."""

import itertools

import pytest
import torch

from believer.deploy import load
from believer.evaluate import evaluate
from believer.train import export, train
from believer.train.loop import Trainer
from believer.train.run.scores import Scores
from tests.train.test_learning import torch_return
from tests.train.toys import MAZE, Recall, quickly


@pytest.mark.parametrize("collapse", [0.8, 0.99])
def test_a_collapse_does_not_reach_the_best_checkpoint(collapse, tmp_path, monkeypatch):
    learn = Trainer._learn

    def and_collapse(self, rollout, progress):
        metrics = learn(self, rollout, progress)
        if self.budget.policy_progress() > collapse:
            torch.nn.init.zeros_(self.networks.agent.policy.actor[-1].weight)
        return metrics

    monkeypatch.setattr(Trainer, "_learn", and_collapse)
    run = quickly(Recall, tmp_path)
    assert not run.load("last").tensors["model.agent.policy.actor.2.weight"].any()
    assert torch_return(run) > 0.9
    assert run.load("best").header.scores.earned.mean_return > 0.9


class Lucky(Recall):
    """Pays a bonus after its second and third resets with a seed."""

    seeded = 0

    def reset(self, *, seed=None, options=None):
        self.seeded += seed is not None
        return super().reset(seed=seed)

    def step(self, action):
        seen, reward, ended, *rest = super().step(action)
        return seen, reward + ended * (self.seeded in (2, 3)) * 0.2, ended, *rest


def test_the_models_score_is_from_episodes_that_chose_nothing(tmp_path):
    run = quickly(Lucky, tmp_path / "run")  # Random play, training, the trial, and the score.
    model = export(run, tmp_path / "model.onnx")
    assert run.load("best").header.scores.peak.mean_return > 1.1
    assert load(model).spec.score.mean_return == pytest.approx(
        evaluate(model, Lucky).mean_return, abs=0.04
    )


@pytest.mark.slow
def test_a_run_that_reaches_its_goal_winds_down_and_a_new_budget_takes_it_further(tmp_path):
    maze = MAZE | {"frames": 150_000, "finish_early": True}
    run = quickly("t-maze", tmp_path, **maze)
    spent = run.load("last").header.counters.frames
    assert spent < 75_000
    assert run.examine()[1].word == "reached"
    assert run.metrics()[-1]["rate"] < 0.2 * run.config.policy.rate
    run = train("t-maze", tmp_path, resume=True, frames=spent + 10_000, quiet=True)
    assert run.load("last").header.counters.frames > spent + 9000


def test_a_run_that_wound_down_too_soon_spends_its_whole_budget(tmp_path, monkeypatch):
    claims = iter(["by luck"])
    monkeypatch.setattr(Scores, "reached", lambda *_: next(claims, None))
    run = quickly(Recall, tmp_path, finish_early=True)
    counters = run.load("last").header.counters
    assert (counters.frames > 15_000, counters.wind_down) == (True, None)
    rates = [row["rate"] for row in run.metrics() if "rate" in row]
    assert any(later > 1.5 * rate for rate, later in itertools.pairwise(rates))
