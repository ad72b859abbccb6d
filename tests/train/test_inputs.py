"""Awkward but ordinary environments, from training to a served session."""

from decimal import Decimal

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from believer.cli.options import parse_pairs
from believer.deploy import connect
from believer.errors import BelieverError
from believer.evaluate import evaluate
from believer.train import Run, export, train
from benchmarks.serving.processes import Believer
from tests.train.toys import QUICK, Recall, quickly


class Awkward(gymnasium.Env):
    """Shows four bits once, each in a way that is easy to lose, and pays 1 for each named later."""

    observation_space = spaces.Dict(
        table=spaces.Box(0, np.inf, (24, 24)),
        clock=spaces.Box(0, np.inf, (1,), np.float64),
        item=spaces.Discrete(10**8),
        row=spaces.Box(-1, 1, (2,)),
        action_mask=spaces.MultiBinary(9),
    )
    action_space = spaces.MultiDiscrete([2, 2, 2, 3])

    def __init__(self, items):
        assert isinstance(items, tuple)
        self.items = items

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.time = self.np_random.integers(2, size=4), 0
        return self.show(2 * self.bits - 1)

    def step(self, action):
        assert action[3] < 2, "an illegal move"
        self.time += 1
        observation, info = self.show(np.zeros(4, int))
        ended = torch.tensor(self.time == 2)
        reward = torch.tensor(float((action == self.bits).sum()), requires_grad=True) * ended
        return observation, reward, ended, torch.tensor(False), info

    def show(self, signs):
        table = np.zeros((24, 24), np.float32)
        table[:, 0], table[:, 9] = 1e6 * self.np_random.random(), 0.01 * (1 + signs[0])
        observation = {
            "table": table,
            "clock": np.array([1.7e9 + 10 * signs[1]]),
            "item": self.items[1 + signs[2]],
            "row": np.array([Decimal(int(signs[3])), self.time == 1], object),
            "action_mask": torch.arange(9) < 8,
        }
        state = {"bits": torch.tensor(self.bits[1:]), "since": 10**18 + int(self.bits[0])}
        return observation, {"state": state}


@pytest.mark.slow
def test_no_bit_is_lost_on_the_way_to_a_served_session(tmp_path, capsys):
    env_args = parse_pairs(["items=(90_000_000, 90_000_001, 90_000_002)"])
    options = {"threads": 1, "frames": 24_000, "policy": {"joint_actions": 0, "entropy": 0.02}}
    run = train(Awkward, tmp_path / "run", overrides=QUICK, env_args=env_args, **options)
    assert "observation.table as numbers" in capsys.readouterr().err
    assert Run.open(run.path).config.env_args == env_args
    env, total = Awkward(**env_args), 0
    with (
        Believer(str(export(run, tmp_path / "m.onnx"))) as server,
        connect(server.address) as agent,
    ):
        assert agent.spec.env_args == env_args
        assert evaluate(agent, Awkward, env_args=env_args, episodes=200).mean_return > 3.7
        with agent.session(seed=0) as session:
            for seed in range(100):
                session.reset()
                observation, _ = env.reset(seed=seed)
                for _ in range(2):
                    observation, reward, *_ = env.step(session.act(observation))
                total += reward.item()
    assert total / 100 > 3.7  # With a bit lost, 3.5.


class Stateless(Recall):
    def info(self):
        return {}


def test_without_a_state_or_a_method_it_trains_one_that_needs_none(tmp_path, capsys):
    run = train(Stateless, tmp_path / "run", overrides=QUICK, frames=2000)
    assert Run.open(run.path).config.method == "recurrent"
    assert 'info["state"]' in capsys.readouterr().err
    for options in ({"method": "believer"}, {"state": "info:truth"}):
        with pytest.raises(BelieverError, match="no privileged state"):
            quickly(Stateless, tmp_path / "refused", **options)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ({"observation.camera": "image"}, "names no field; there is observation, state"),
        ({"state": "image"}, "an image needs two axes"),
        ({"state": "text"}, "'numbers', 'categories' or 'image'"),
    ],
)
def test_a_reading_that_cannot_be_done_is_refused(tmp_path, read, message):
    with pytest.raises(BelieverError, match=message):
        quickly(Recall, tmp_path / "run", read=read)
    assert not (tmp_path / "run").exists()
