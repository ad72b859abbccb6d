"""A small PettingZoo environment whose agents come and go."""

import numpy as np
import pytest
from gymnasium import spaces

pettingzoo = pytest.importorskip("pettingzoo")

# The steps at which each agent is there. `late` is truncated, and `again` comes back.
STAYS = {"early": (0, 1, 2), "late": (2, 3, 4, 5), "again": (0, 1, 3, 4, 5), "never": ()}
LAST = 6


class Shifts(pettingzoo.ParallelEnv):
    """Each agent is shown its own cue as it arrives, and earns 1 for naming it as it leaves."""

    metadata, possible_agents, bonus = {}, list(STAYS), 0

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def state(self):
        return np.array([*self.cues, self.time])

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.time, self.agents, self.cues = 0, [], [0] * 4
        return self.show([])

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(action < 2 for action in actions.values()), "an illegal move"
        self.time += 1
        left = {name: self.time not in STAYS[name] for name in actions}
        right = {n: actions[n] == self.cues[self.possible_agents.index(n)] for n in actions}
        rewards = {name: float(left[name] and right[name]) + self.bonus for name in actions}
        observations, infos = self.show(list(actions))
        truncated = {name: left[name] and name == "late" for name in actions}
        terminated = {name: left[name] and name != "late" for name in actions}
        return observations, rewards, terminated, truncated, infos

    def show(self, before):
        self.agents = [name for name, stay in STAYS.items() if self.time in stay]
        observations = dict.fromkeys(before, 2)
        for name in self.agents:
            if name not in before:
                cue = observations[name] = int(self.rng.integers(2))
                self.cues[self.possible_agents.index(name)] = cue
        return observations, {name: {"action_mask": np.int8([1, 1, 0])} for name in observations}
