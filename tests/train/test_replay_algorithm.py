"""`--algorithm replay`, from training to the exported model."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from believer.errors import BelieverError
from believer.evaluate import evaluate
from believer.train import export, train
from believer.train.data.replay import Sources
from believer.train.run.kept_replay import KeptReplay
from tests.envs.test_datasets import log  # noqa: F401
from tests.train.test_mixed_actions import Drive
from tests.train.toys import Recall, quickly

REPLAY = {
    "algorithm": "replay",
    "lanes": 8,
    "frames": 2000,
    "replay": {"reuse": 20, "batch": 64, "window": 4, "rate": 0.005, "follow": 0.1},
    "collect": {"frames": 400, "full_budget": 2000},
    "representation": {"refit": 0.1},
}


def score(run, task):
    model = export(run, run.path.with_suffix(".onnx"))
    return evaluate(model, task, episodes=200, most_likely=True).mean_return


@pytest.mark.parametrize("method", ["believer", "recurrent"])
def test_it_learns_masked_choices_and_a_box_from_memory(method, tmp_path):
    run = quickly(Drive, tmp_path / "run", method=method, **REPLAY)
    assert score(run, Drive) > 2.8  # With a part lost, 2.5. With no memory, 1.5.


class Safe(gymnasium.Env):
    """Pays only for three right digits in a row, which random play finds once in 8,000 tries."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(20)

    def reset(self, *, seed=None, options=None):
        self.right = 0
        return 0, {"state": np.array([0])}

    def step(self, action):
        is_right = action == 7 + self.right
        self.right += int(is_right)
        opened, info = self.right == 3, {"state": np.array([self.right])}
        return self.right, float(opened), opened or not is_right, False, info


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dataset_fills_the_replay(log, tmp_path):  # noqa: F811
    env = Safe()
    env.action_space = spaces.Discrete(20)
    env.action_space.sample = lambda: np.int64(7 + env.right)
    log(env)
    options = REPLAY | {"method": "memoryless", "frames": 1700}
    assert score(quickly(Safe, tmp_path / "logged", data="logged-v0", **options), Safe) == 1
    assert score(quickly(Safe, tmp_path / "alone", **options), Safe) == 0


def kept(run):
    sources = Sources(run.config.belief.replay, None)
    KeptReplay(run, sources).restore(torch.device("cpu"))
    return sources.played.since(sources.played.start)


def test_a_resumed_run_keeps_every_frame_that_its_replay_holds(tmp_path):
    options = REPLAY | {"method": "recurrent", "replay": {"reuse": 4}, "belief": {"replay": 1200}}
    before = kept(quickly(Recall, tmp_path, **options | {"frames": 600}))
    after = kept(train(Recall, tmp_path, resume=True, frames=1100, quiet=True))
    assert len(after.first) > len(before.first) > 60
    assert after.action[: len(before.first)].equal(before.action)

    run = train(Recall, tmp_path, resume=True, frames=3000, quiet=True)
    assert kept(run).first.numel() == 1200
    assert "replay-000000" not in [file.stem for file in run.pieces("replay")]


def test_either_algorithm_starts_from_the_others_policy(run, tmp_path):
    few = {"frames": 800, "collect": {"frames": 100}, "lanes": 8, "quiet": True, "workers": 0}
    replayed = train(
        Recall, tmp_path / "a", init=run, algorithm="replay", replay={"reuse": 8}, **few
    )
    again = train(Recall, tmp_path / "b", init=replayed, algorithm="ppo", **few)
    assert (replayed.config.algorithm, again.config.algorithm) == ("replay", "ppo")
    assert score(again, Recall) == 1  # So few frames would teach a new policy nothing.


def test_it_is_refused_where_actions_are_not_read_one_by_one(tmp_path):
    with pytest.raises(BelieverError, match="one_hot_actions"):
        train("sphinx", tmp_path, preset="paper", algorithm="replay")
