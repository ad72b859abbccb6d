import math

import numpy as np
import pytest
import torch

from believer.train.objectives.guidance import Guidance, information_gain, return_spread
from tests.train.toys import Endless, frames_of, rollout_of, untrained


def test_the_bonus_pays_for_a_fall_in_variance_but_not_for_an_ending():
    played = frames_of([[0], [0], [4]], terminated=[[0], [0], [1]])
    variance = torch.tensor([[1.0], [0.25], [0.5], [0.0]])
    assert information_gain(variance, played.ended)[:, 0].tolist() == [0.75, -0.25, 0]
    # The discounted rewards are 1, 2 and 4.
    assert return_spread(played, discount=0.5).item() == pytest.approx((7 / 3) ** 0.5)


def test_the_oracle_fades_in_lanes_that_never_end():
    shared, player = untrained(Endless)
    player.lanes.first[:] = True
    shares = [Guidance(shared).oracle_share(progress) for progress in (0, 0.15, 0.3, 1)]
    assert shares == pytest.approx([0.5, 0.25, 0, 0])
    lanes = [rollout_of(player, 1, oracle_share=share).experience.oracle.sum() for share in shares]
    assert lanes == [4, 2, 0, 0]


def test_exploration_keeps_play_varied_while_the_belief_is_ignorant():
    shared, player = untrained(Endless)
    rollout, guidance = rollout_of(player), Guidance(shared)
    for variety, progress, weight in [(1, 0, 0), (0.89, 0, 0.125), (0.5, 0.4, 0), (0.5, 0.2, 0.25)]:
        rollout.log_probability[:] = -variety * math.log(2)
        guidance.learn(rollout, progress)
        assert rollout.exploration.item() == pytest.approx(weight, abs=1e-4)


def test_a_belief_that_knows_the_state_gets_no_bonus_and_no_exploration():
    shared, player = untrained(Endless)
    rollout, guidance = rollout_of(player), Guidance(shared)
    rollout.log_probability[:] = 0
    guidance.learn(rollout, progress=0)
    assert rollout.bonus.any()
    assert rollout.exploration > 0

    agent, beside = shared.networks.agent, rollout.percept.beside[:-1].flatten(0, 1)
    state = rollout.experience.flatten().state
    beside[:] = agent.reveal(beside, state, torch.ones(len(beside), dtype=torch.bool))
    guidance.learn(rollout, progress=0)
    assert not rollout.bonus.any()
    assert rollout.exploration == 0


class Pictured(Endless):
    def step(self, action):
        *outcome, _ = super().step(action)
        picture = np.full((32, 32, 3), 255 * self.cue, np.uint8)
        return *outcome, {"state": {"picture": picture, "asking": self.asking}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        observation, *_, info = self.step(0)
        return observation, info


@pytest.mark.parametrize(("task", "chosen"), [(Endless, {"belief.state": 0}), (Pictured, {})])
def test_the_bonus_is_still_paid_where_the_estimate_leaves_state_out(task, chosen):
    shared, player = untrained(task, **chosen)
    rollout = rollout_of(player)
    Guidance(shared).learn(rollout, progress=0)
    assert rollout.bonus.any()
