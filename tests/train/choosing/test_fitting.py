"""Which memories a run chooses, and that they learn, export and serve."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from believer.evaluate import evaluate
from believer.train import export, train
from believer.train.choosing import trials
from believer.train.config.settings import flatten
from benchmarks.tasks.echo import Echo
from tests.train.toys import QUICK, Endless, Recall, quickly, untrained


def leaving_open(keys, task, out, **options):
    given = {key: value for key, value in flatten(QUICK).items() if key not in keys}
    return train(task, out, overrides=given, quiet=True, **{"frames": 16_000} | options)


class Forgetful(Recall):
    """Its state hides something, but not the cue."""

    def info(self):
        return {"state": np.array([self.time, self.np_random.random()])}


@pytest.mark.slow
@pytest.mark.parametrize(("task", "needed"), [(Echo, True), (Forgetful, True), (Recall, False)])
def test_returns_train_a_memory_where_the_state_is_incomplete(task, needed, tmp_path):
    belief = {"foresight": 0, "surprise": task is Echo}
    frames = 40_000 if task is Forgetful else 16_000
    run = leaving_open({"policy.own_memory"}, task, tmp_path, belief=belief, frames=frames)
    assert run.config.policy.own_memory == needed
    assert run.load("best").header.scores.earned.mean_return > 0.95
    if task is Echo:  # It has no noise, so its surprise is mostly a matter of rounding.
        assert evaluate(export(run, tmp_path / "model.onnx"), task).mean_return > 0.95


def test_without_that_memory_an_incomplete_state_leaves_chance(tmp_path):
    run = quickly(Forgetful, tmp_path, belief={"foresight": 0})
    assert run.load("best").header.scores.earned.mean_return < 0.6


class Delayed(gymnasium.Env):
    """Pays for naming the symbol that was shown `lag` steps ago."""

    observation_space = action_space = spaces.Discrete(4)

    def __init__(self, lag):
        self.lag = lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown, self.time = (
            np.append(np.zeros(self.lag, int), self.np_random.integers(4, size=33)),
            0,
        )
        return self.shown[self.lag], {"state": self.shown[: self.lag]}

    def step(self, action):
        self.time += 1
        reward = float(self.time > self.lag and action == self.shown[self.time - 1])
        state = self.shown[self.time :][: self.lag]
        return self.shown[self.time + self.lag], reward, self.time == 32, False, {"state": state}


@pytest.mark.slow
def test_attention_is_chosen_where_it_helps_and_is_exported(tmp_path):
    keys = {"belief.attention", "belief.sequences"}
    belief = {"updates": 10, "context": [64], "embedding": 32}
    sizes = {"collect": {"frames": 8192}, "frames": 28_000, "belief": belief}
    run = leaving_open(keys, Delayed, tmp_path / "run", env_args={"lag": 20}, **sizes)
    assert run.config.belief.attention == 32
    model = export(run, tmp_path / "model.onnx")
    assert evaluate(model, Delayed, env_args={"lag": 20}, episodes=64).mean_return > 10.5  # Of 12.


def long_recall():
    return gymnasium.wrappers.TimeLimit(Endless(), 20)


def long_recall_by_a_dial():
    dial = spaces.Box(-1, 1, (1,))
    return gymnasium.wrappers.TransformAction(long_recall(), lambda turn: int(turn[0] > 0), dial)


@pytest.mark.parametrize(("task", "guided"), [(long_recall, True), (long_recall_by_a_dial, False)])
def test_a_gru_that_holds_the_state_is_kept_alone_and_control_needs_no_guidance(
    task, guided, tmp_path
):
    short = {"belief": {"updates": 1}, "representation": {"updates": 1}, "repair": False}
    play = {"frames": 6000, "full_budget": 1}
    small = leaving_open({"belief.attention"}, task, tmp_path, frames=7000, collect=play, **short)
    assert small.config.belief.attention == 0
    assert small.chosen["belief.attention"] == "A GRU alone explains nearly all"
    assert (small.config.policy.oracle > 0, small.config.policy.information > 0) == (guided, guided)


def test_a_probes_units_come_from_whole_episodes_however_many_lanes_there_are(monkeypatch):
    monkeypatch.setattr(trials, "MEASURED_FRAMES", 16)  # Two steps of each lane, and no reward.
    reward_scale = trials._Probe(untrained(lanes=8)[0]).scale[0]
    assert 2 < reward_scale < 7  # About one step in twelve pays 1.


def test_returns_can_train_attention(tmp_path):
    run = quickly(Recall, tmp_path, method="recurrent", belief={"attention": 4, "window": 16})
    best = run.load("best")
    assert best.tensors["model.agent.history.attention.lags_by_age"].any()
    assert best.header.scores.earned.mean_return > 0.9


def test_noise_is_turned_down_though_the_state_repeats_it(tmp_path):
    short = {"representation": {"updates": 1}, "belief": {"updates": 1}, "repair": False}
    play = {"frames": 10_000, "full_budget": 1}
    run = quickly("noisy-tv-sphinx", tmp_path, frames=11_000, collect=play, **short)
    assert (run.load("last").tensors["model.agent.features.gain"] < 0.3).sum() > 300
