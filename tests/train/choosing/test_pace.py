import time
from types import SimpleNamespace

import pytest
import torch

from believer.train import Run, train
from believer.train.choosing.pace import choose_algorithm, rollout_frames
from believer.train.choosing.sizes import choose_sizes
from believer.train.config import settings
from tests.train.toys import Recall


def test_rollouts_grow_with_the_root_of_the_budget():
    assert [rollout_frames(10**power, True) for power in range(1, 9)] == [
        32,
        32,
        64,
        256,
        512,
        2048,
        4096,
        4096,
    ]


class Slow(Recall):
    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


def test_a_slow_simulator_gets_few_lanes_and_much_work_on_each_frame(tmp_path, capsys):
    run = train(
        Slow, tmp_path, method="memoryless", minutes=0.15, workers=0, policy={"rate": 0.001}
    )
    assert (run.config.lanes, run.config.policy.epochs, run.config.policy.rate) == (4, 8, 0.001)
    assert run.load("last").header.counters.updates >= 3
    assert "lanes=4" in capsys.readouterr().err
    assert "lanes" in Run.open(tmp_path).chosen
    assert "policy.rate" not in Run.open(tmp_path).chosen


@pytest.mark.parametrize(
    ("seconds", "given", "algorithm"),
    [
        (0.02, {}, "replay"),
        (0.0001, {}, "ppo"),
        (0.02, {"minutes": 6000}, "ppo"),
        (0.02, {"frames": 1000}, "ppo"),
        (0.02, {"algorithm": "ppo"}, "ppo"),
        (0.02, {"policy.epochs": 3}, "ppo"),
    ],
)
def test_replay_is_chosen_where_the_minutes_allow_few_frames(seconds, given, algorithm, tmp_path):
    config = settings.resolve("mine", given)
    run = Run(tmp_path, config, settings.left_open(config, given))
    said = run.adopt(choose_algorithm(config, SimpleNamespace(seconds_per_frame=seconds)))
    assert run.config.algorithm == algorithm
    assert ("only 50 frames a second" in said) == (algorithm == "replay")


def test_the_speed_of_the_simulator_cannot_change_a_run_in_frames(tmp_path):
    fast, slow = (
        train(
            task, tmp_path / task.__name__, method="memoryless", frames=100, workers=0, quiet=True
        )
        for task in (Recall, Slow)
    )
    assert fast.config.model_dump(exclude={"task"}) == slow.config.model_dump(exclude={"task"})


@pytest.mark.parametrize(("hidden", "sizes"), [(2, (8, 128)), (20, (24, 128)), (90, (0, 256))])
def test_sizes_follow_what_is_hidden(hidden, sizes):
    state = torch.randn(1000, hidden, generator=torch.Generator().manual_seed(0))
    chosen = choose_sizes(state, shown=50).settings
    assert (chosen["representation.detail_size"], chosen["belief.memory"]) == sizes


def test_what_the_user_gives_is_not_left_open():
    assert "belief.memory" in settings.left_open(settings.resolve("mine", {}), {})
    given = {"belief.memory": 9, "belief.updates": 5}
    left = settings.left_open(settings.resolve("mine", given), given)
    assert not {"belief.memory", "belief.extra_updates"} & set(left)
    assert not settings.left_open(settings.resolve("mine", {"preset": "paper"}), {})
