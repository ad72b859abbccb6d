"""What PPO is told at an episode's end, and about a rollout that older weights played."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from believer.train.objectives import PPO
from tests.train.toys import quickly, rollout_of, untrained


class Wage(gymnasium.Env):
    """Pays 1 a step, and shows nothing."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


def limited():
    return gymnasium.wrappers.TimeLimit(Wage(), 2)


class Native(SyncVectorEnv):
    """A subclass is stepped as a vector, so its resets take steps of their own."""


def native():
    return Native([limited] * 32, autoreset_mode=AutoresetMode.NEXT_STEP)


def learned_values(task, folder, **options):
    """The critic's value at the first and the second step of an episode."""
    run = quickly(task, folder, method="memoryless", discount=0.5, frames=40_000, **options)
    model = run.load("last").build(run.config)
    agent, steps = model.agent, torch.tensor([[0.0], [1.0]])
    encoded = agent.policy.encoder([torch.zeros(2, dtype=torch.long)])
    inputs = agent.policy(encoded, steps[:, :0], agent.clock(steps), steps[:, :0])
    return model.critic.value(inputs, steps[:, :0]).detach().numpy()


@pytest.mark.parametrize("task", [limited, native])
def test_a_truncation_is_bootstrapped(task, tmp_path):
    assert learned_values(task, tmp_path) == pytest.approx(
        [2, 2], abs=0.15
    )  # 1 / (1 − γ); else 1.25.


def test_with_a_clock_the_time_limit_ends_the_task(tmp_path):
    values = learned_values(limited, tmp_path, clock=True)
    assert values == pytest.approx(np.array([1.5, 1]), abs=0.05)


@pytest.mark.parametrize("method", ["believer", "recurrent", "frame-stack"])
@pytest.mark.parametrize("steps", [16, 13])
def test_a_stale_rollout_is_clipped_around_todays_policy(method, steps):
    policy = {"epochs": 1, "minibatch": 4096, "recurrence": 8, "own_memory": True}
    shared, player = untrained(method=method, policy=policy, bfloat16=False)
    rollout = rollout_of(player, steps)
    for parameter in shared.networks.agent.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    shared.counters.updates = 2
    assert PPO(shared).update(rollout, rate=0, entropy=0)["divergence"] == pytest.approx(
        0, abs=1e-7
    )
