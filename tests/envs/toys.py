"""Small environments of the kinds that users write."""

import gymnasium
import numpy as np
from gymnasium import spaces

from believer.envs import DiscreteBelief
from tests.envs.scripted import at_random


class Counter(gymnasium.Env):
    """Shows its step count and last action, and hides a secret.

    An odd secret terminates after that many steps, and an even one is truncated. Every instance
    writes its observation into the same array.
    """

    observation_space = spaces.Box(0, 9, (2,), np.float32)
    action_space = spaces.Discrete(3)
    buffer = np.zeros(2, np.float32)

    def __init__(self, place="info", masked=False):
        self.place, self.masked = place, masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.secret, self.time = int(self.np_random.integers(1, 5)), 0
        return self.show(0)

    def step(self, action):
        assert not self.masked or action != self.time % 3
        self.time += 1
        observation, info = self.show(action)
        ended, odd = self.time == self.secret, self.secret % 2 == 1
        if ended:
            info["is_success"] = self.secret > 2
        return observation, float(action), ended and odd, ended, info

    def show(self, action):
        self.buffer[:] = self.time, action
        hidden, info = {"secret": self.secret, "clock": (self.time, np.ones(2))}, {}
        if self.place == "info":
            info["state"] = hidden
        elif self.place == "nested":
            info["debug"] = {"truth": hidden}
        elif self.place in ("state", "truth"):
            setattr(self, self.place, hidden)
        elif self.place in ("get_state()", "state()"):
            self.hidden = hidden
            setattr(self, self.place[:-2], lambda: self.hidden)
        if self.masked:
            info["action_mask"] = (np.arange(3) != self.time % 3).astype(np.int8)
        return self.buffer, info

    def exact_belief(self):
        secrets = range(self.time + 1, 5)
        states = [{"secret": secret, "clock": (self.time, np.ones(2))} for secret in secrets]
        return DiscreteBelief(states, np.ones(len(states)) / len(states))


class Sampler(gymnasium.Env):
    """Returns samples of any spaces, and never ends."""

    def __init__(self, observation_space, action_space=None, state_space=None):
        self.observation_space = observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.state_space = self.states = state_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action), action
        observation, info = self.show()
        return observation, 1.0, False, False, info

    def show(self):
        info = {} if self.states is None else {"state": self.states.sample()}
        self.shown = self.observation_space.sample(), info.get("state")
        return self.shown[0], info


class Breaks(gymnasium.Wrapper):
    """Passes its 30th step's result, which is later than any trial, through `fault`."""

    def __init__(self, env, fault):
        super().__init__(env)
        self.fault, self.steps = fault, 0

    def step(self, action):
        self.steps += 1
        result = list(self.env.step(action))
        if self.steps == 30:
            result[2] = result[3] = False
            self.fault(result)
        return tuple(result)


def rollout(simulator, steps, seed=0):
    """The first frame, and the action and result of each step of random play."""
    policy = at_random(simulator)
    start = frame = simulator.reset(seed)
    record = []
    for _ in range(steps):
        actions = policy(frame, np.zeros(simulator.lanes, bool))
        record.append((actions, simulator.step(actions)))
        frame = record[-1][1].frame
    return start, record


def everything_in(start, record):
    arrays = start.arrays()
    for _, step in record:
        arrays += [*step.frame.arrays(), *(step.final.arrays() if step.final else [])]
        arrays += [step.first, step.reward, step.terminated, step.truncated, step.counted]
        arrays += [] if step.success is None else [step.success]
    return [(array.dtype, array.shape, array.tobytes()) for array in arrays]


def check_counter(simulator):
    """Follow each lane of a simulator over `Counter`, and check every promise of `StepResult`."""
    frame, record = rollout(simulator, 30)
    fields = {field.path: index for index, field in enumerate(simulator.state)}
    secret_at, clock_at = fields["secret",], fields["clock", 0]
    secret, time = frame.state[secret_at].copy(), np.zeros(simulator.lanes, int)
    over = np.zeros(simulator.lanes, bool)
    endings = np.zeros(2, int)
    for actions, step in record:
        assert (step.counted == ~over).all()
        time += step.counted
        ended = step.counted & (time == secret)
        assert (step.reward == actions * step.counted).all()
        assert (step.terminated == ended & (secret % 2 == 1)).all()
        assert (step.truncated == ended & (secret % 2 == 0)).all()
        if ended.any():
            assert (step.success[ended] == (secret[ended] > 2)).all()
        assert (step.final is not None) == step.truncated.any()
        if step.final is not None:
            expected = np.stack([time, actions], axis=1)[step.truncated]
            assert (step.final.observation[0] == expected).all()
            assert (step.final.state[secret_at] == secret[step.truncated]).all()
        over = (over | ended) & ~step.first
        time[step.first] = 0
        secret[step.first] = step.frame.state[secret_at][step.first]
        shown = np.stack([time, actions * ~step.first], axis=1)
        assert (step.frame.observation[0] == shown)[~over].all()
        assert (step.frame.state[clock_at] == time)[~over].all()
        assert (step.frame.state[secret_at] == secret)[~over].all()
        if simulator.interface.masked:
            assert (step.frame.mask == (np.arange(3) != time[:, None] % 3))[~over].all()
        endings += step.terminated.sum(), step.truncated.sum()
    assert endings.all()
