"""Each switch that the docs show changes what a run learns."""

import functools
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from believer.cli.options import parse_pairs
from believer.train import train
from believer.train.run.process import uses_bfloat16
from tests.train.toys import QUICK

DOCS = Path(__file__).parents[2] / "docs"
PAGES = (DOCS / "method.md").read_text() + (DOCS / "judging.md").read_text()
SWITCHES = sorted(set(re.findall(r"`([a-z_.]+=[^` \"]+)`", PAGES)))
SHORT = {"frames": 3000, "collect.full_budget": 1, "collect.frames": 1024}
SHORT |= {
    "representation.updates": 4,
    "belief.updates": 4,
    "belief.refit": 8,
    "representation.refit": 0.5,
}
# What a switch needs before it has anything to act on.
NEEDS = {
    "inputs.quieten_noise": {"frames": 12_000, "collect.frames": 10_000},
    "inputs.pool": {"env_args.side": 24, "threads": 1},
    "inputs.many_choices": {"inputs.many_choices": 2},
    "belief.rehearsal": {"repair": False},
    "repair": {"belief.updates": 8, "belief.rate": 1e-9},
    "policy.exploration": {"policy.rate": 3.0, "optimiser": "adam", "frames": 6000},
    "policy.saturation": {"policy.rate": 3.0, "optimiser": "adam"},
}


class Everything(gymnasium.vector.VectorEnv):
    """Noise, an observed part of the state, a hidden one, and an action in two parts."""

    single_action_space = spaces.MultiDiscrete([2, 2])
    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}

    def __init__(self, num_envs, side=4):
        self.num_envs = num_envs
        self.single_observation_space = spaces.Box(-9, 9, (side, side))

    def reset(self, *, seed=None, options=None):
        self.rng, self.hidden = np.random.default_rng(seed), np.zeros(self.num_envs)
        return self.step(np.zeros((self.num_envs, 2)))[::4]

    def step(self, action):
        reward = 100 + 0.01 * ((self.hidden > 0) == action[:, 0])
        shown = self.rng.normal(size=(self.num_envs, *self.single_observation_space.shape))
        self.hidden, ended = self.rng.normal(size=self.num_envs), shown[:, 0, 1] > 1
        state = np.stack([self.hidden, shown[:, 0, 0]], 1)
        return shown, reward, ended, ended & False, {"state": state}


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    @functools.cache
    def run(*pairs):
        folder, given = tmp_path_factory.mktemp("run"), SHORT | dict(pairs)
        done = train(Everything, folder, overrides=QUICK, quiet=True, **given)
        tensors = done.load("last").tensors
        weights = [tensors[name] for name in sorted(tensors) if name.startswith("model.agent")]
        return done.config, torch.cat([each.flatten().nan_to_num() for each in weights])

    return run


@pytest.mark.slow
@pytest.mark.parametrize("switch", SWITCHES)
def test_a_switch_changes_the_agent(switch, learned):
    ((key, value),) = parse_pairs([switch]).items()
    base = NEEDS.get(key, {}).items()
    config, usual = learned(*base)
    if key == "bfloat16" and not uses_bfloat16(config, torch.device("cpu")):
        pytest.skip("this processor has no bfloat16")
    _, switched = learned(*base, (key, tuple(value) if isinstance(value, list) else value))
    assert not torch.equal(usual, switched)


def test_without_a_switch_the_agent_is_the_same(learned):
    assert len(SWITCHES) > 20
    assert torch.equal(learned()[1], learned(("seed", 0))[1])
