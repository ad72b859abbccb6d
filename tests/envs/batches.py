"""One task in tensors, under each simulator's conventions as their sources have them."""

from types import SimpleNamespace

import gymnasium
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

LIMIT = 3


class Core:
    """Shows a sign once, and pays for pushing that way at the last step, which is a time-out.

    Lane 0 terminates after two steps. Every tensor is a buffer that is written over.
    """

    max_episode_length = LIMIT

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.device = num_envs, device
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)
        self.sign, self.reward = torch.zeros(2, num_envs, device=device)
        self.seen, self.hidden = torch.zeros(2, num_envs, 2, device=device)
        self.restart(slice(None))

    def restart(self, lanes):
        self.sign[lanes] = torch.randn_like(self.sign[lanes]).sign()
        self.episode_length_buf[lanes] = 0

    def advance(self, action):
        assert (action.shape, action.device) == ((self.num_envs, 1), self.sign.device)
        self.sign = self.sign.clone()  # Made in inference mode, it could not be reset outside it.
        self.episode_length_buf += 1
        late = self.episode_length_buf >= LIMIT
        fell = (self.episode_length_buf == 2) & (torch.arange(self.num_envs).to(self.device) == 0)
        self.reward[:] = (late | fell) * (action[:, 0] * self.sign > 0)
        return fell, late

    def groups(self):
        self.seen[:, 0] = self.sign * (self.episode_length_buf == 0)
        self.hidden[:, 0] = self.sign
        self.seen[:, 1] = self.hidden[:, 1] = self.episode_length_buf
        return {"policy": self.seen, "critic": self.hidden, "teacher": self.hidden}


class Isaac(Core, gymnasium.Env):
    single_action_space = spaces.Box(-torch.inf, torch.inf, (1,))

    def reset(self, seed=None, options=None):
        self.restart(slice(None))
        return self.groups(), {}

    def step(self, action):
        fell, late = self.advance(action)
        self.restart(fell | late)
        return self.groups(), self.reward, fell, late, {"log": {"height": torch.tensor(2.0)}}


class Mjlab(Core):
    single_action_space = SimpleNamespace(shape=(1,), low=-torch.inf, high=torch.inf)
    reset, step = Isaac.reset, Isaac.step

    def groups(self):
        return {"actor" if k == "policy" else k: v for k, v in super().groups().items()}


class Rsl(Core):
    num_actions, get_observations = 1, Core.groups

    def step(self, action):
        shown, reward, fell, late, extras = Isaac.step(self, action)
        return shown, reward, (fell | late).long(), extras | {"time_outs": late}


class ManiSkill(Core, gymnasium.Env):
    single_action_space = spaces.Box(-1, 1, (1,))
    elapsed_steps = property(lambda self: self.episode_length_buf)

    def get_state(self):
        return self.groups()["critic"]

    def reset(self, seed=None, options=None):
        self.restart((options or {}).get("env_idx", slice(None)))
        return self.groups()["policy"], {}

    def step(self, action):
        fell, late = self.advance(action)
        info = {"log": {"height": torch.full_like(self.sign, 2)}, "success": self.reward > 0}
        return self.groups()["policy"], self.reward, fell, late, info


class ManiSkillVector(VectorEnv):
    metadata, auto_reset = {"autoreset_mode": AutoresetMode.SAME_STEP}, True
    unwrapped = property(lambda self: self._env)

    def __init__(self, num_envs):
        self._env, self.num_envs = ManiSkill(num_envs), num_envs

    def reset(self, **options):
        return self._env.reset(**options)

    def step(self, action):
        shown, reward, fell, late, info = self._env.step(action)
        if (fell | late).any():
            last = {"final_observation": shown.clone(), "final_info": info}
            shown, info = self.reset(options={"env_idx": (fell | late).nonzero()[:, 0]})
            info |= last
        return shown, reward, fell, late, info
