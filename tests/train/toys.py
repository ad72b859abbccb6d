"""Small tasks that need memory, and settings that learn them in a second or two."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from believer.envs import open_simulator
from believer.train import train
from believer.train.agent.actions import make_actions
from believer.train.config import settings
from believer.train.data.experience import Experience
from believer.train.data.replay import Sources
from believer.train.networks.bundle import Networks
from believer.train.objectives import Shared
from believer.train.play.lanes import Lanes
from believer.train.play.player import Player
from believer.train.run.budget import Counters
from believer.train.run.repairs import Repairs

QUICK = {
    "device": "cpu",  # A GPU draws other random numbers. test_cuda.py covers it.
    "lanes": 32,
    "workers": 0,
    "collect": {"frames": 2048, "full_budget": 16_000},
    "representation": {"code_size": 2, "detail_size": 2, "layers": [32], "updates": 100},
    "belief": {"memory": 16, "embedding": 16, "context": [16], "sequences": 32, "updates": 60},
    "belief.attention": 0,
    "belief.surprise": False,
    "belief.refit": 0.75,
    "policy": {"layers": [32], "horizon": 16, "minibatch": 256, "rate": 0.01, "own_memory": False},
}
SURPRISED = {"belief": {"surprise": True}}
MAZE = {"env_args": {"length": 3}, "frames": 32_000, "belief": {"updates": 200}}


def quickly(task, out, **options):
    return train(task, out, overrides=QUICK, quiet=True, **{"frames": 16_000} | options)


class Recall(gymnasium.Env):
    """Shows one of three cues, waits two steps, and pays 1 for naming it."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(3)

    def __init__(self, lie=0):
        self.lie = lie  # Added to the state that is reported, and to nothing else.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(3)), 0
        return self.cue, self.info()

    def step(self, action):
        self.time += 1
        ended = self.time == 4
        reward = float(ended and action == self.cue)
        return 3 + (self.time >= 3), reward, ended, False, self.info()

    def info(self):
        return {"state": np.array([(self.cue + self.lie) % 3, self.time])}


class Endless(gymnasium.Env):
    """Shows a cue at every other step, and pays 1 for naming it at the next. It never ends."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asking = True
        return self.step(0)[0], {"state": self.cue}

    def step(self, action):
        reward = float(self.asking and action == getattr(self, "cue", None))
        self.asking = not self.asking
        if not self.asking:
            self.cue = int(self.np_random.integers(2))
        return 2 if self.asking else self.cue, reward, False, False, {"state": self.cue}


def untrained(task=Recall, lanes=8, **chosen):
    """New networks that suit a task, and what their objectives share, with its random play."""
    torch.manual_seed(0)
    config = settings.resolve("mine", settings.gather(None, QUICK, chosen))
    simulator, generator = open_simulator(task, lanes, workers=0), torch.Generator()
    played = Lanes(simulator, 0, False, torch.device("cpu"))
    actions = make_actions(simulator.interface.action)
    play = Experience.stack([played.step_at_random(actions, generator) for _ in range(40)])
    networks = Networks.fitted_to(simulator, config, play.flatten())
    shared = Shared(networks, generator, Sources(4096, None), Counters(), Repairs())
    shared.sources.store(play)
    return shared, Player(played, networks, generator)


def rollout_of(player, steps=16, version=0, oracle_share=0):
    for _ in range(steps):
        player.step(oracle_share)
    return player.take_rollout(version)


def frames_of(reward, first=None, **columns):
    """Experience [T, B] with these rewards, whose observation and state are their own place."""
    reward = torch.tensor(reward, dtype=torch.float32)
    place, no = torch.arange(reward.numel()).reshape(reward.shape), torch.zeros_like(reward).bool()
    given = {name: torch.tensor(column).bool() for name, column in columns.items()}
    flags = {"terminated": no, "truncated": no, "counted": ~no, "oracle": no} | given
    begins = no if first is None else torch.tensor(first).bool()
    return Experience([place], [place], None, begins, place, place, reward, **flags)


class Cart(gymnasium.Env):
    """A cart on a spring, with a fine position sensor and a lamp that lies one time in five."""

    observation_space = spaces.Dict(lamp=spaces.Discrete(2), x=spaces.Box(-np.inf, np.inf, (1,)))
    action_space = spaces.Box(-1, 1, (1,))
    state_space = spaces.Dict(
        load=spaces.Discrete(2, start=7),
        motion=spaces.Dict(x=spaces.Box(-np.inf, np.inf, (1,)), 速度=spaces.Box(-np.inf, np.inf)),
    )

    def __init__(self, gain=1):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v = self.np_random.normal(size=2)
        self.load, self.time = int(self.np_random.integers(2)), 0
        return self.show()

    def step(self, action):
        self.v += self.gain * action[0] - 0.3 * (self.x + self.v) + 0.05 * self.np_random.normal()
        self.x, self.time = self.x + 0.5 * self.v, self.time + 1
        observation, info = self.show()
        return observation, -abs(self.x), False, self.time == 20, info

    def show(self):
        x, lamp = np.float32([self.x]), self.load ^ int(self.np_random.random() < 0.2)
        motion = {"x": 100 * x + 5, "速度": np.float32([1000 * self.v])}  # In other units.
        return {"lamp": lamp, "x": x}, {"state": {"load": 7 + self.load, "motion": motion}}
