"""Stable-Baselines3's VecEnv as a Gymnasium vector environment."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate


class BaselinesVector(VectorEnv):
    def __init__(self, env: Any) -> None:
        self.venv, self.num_envs = env, env.num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.action_space = batch_space(env.action_space, env.num_envs)
        self._methods: set[str] = set()

    @property
    def obs_rms(self) -> Any:
        """VecNormalize's."""
        return self.venv.obs_rms if getattr(self.venv, "norm_obs", False) else None

    def call(self, name: str, *arguments: Any, **keywords: Any) -> list[Any]:
        """As in Gymnasium's own vectors: each member's result of a method, or its attribute."""
        if name == "has_wrapper_attr":
            return [self.venv.has_attr(*arguments)]
        if name not in self._methods:
            if not callable((values := self.venv.get_attr(name))[0]):
                return values
            self._methods.add(name)
        return self.venv.env_method(name, *arguments, **keywords)

    def set_attr(self, name: str, values: list[Any]) -> None:
        for lane, value in enumerate(values):
            self.venv.env_method("set_wrapper_attr", name, value, indices=lane)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if seed is not None:
            self.venv.seed(seed)
        return self.venv.reset(), self._batched(self.venv.unwrapped.reset_infos)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        shown, reward, done, infos = self.venv.step(
            actions
            if isinstance(actions, np.ndarray)
            else list(iterate(self.action_space, actions))
        )
        infos, restarted = [dict(info) for info in infos], self.venv.unwrapped.reset_infos
        late = done & np.array([info.pop("TimeLimit.truncated", False) for info in infos], bool)
        for lane in np.flatnonzero(done):
            last = {"final_obs": infos[lane].pop("terminal_observation"), "final_info": infos[lane]}
            infos[lane] = restarted[lane] | last
        return shown, reward, done & ~late, late, self._batched(infos)

    def _batched(self, infos: list[dict]) -> dict:
        batched: dict = {}
        for lane, info in enumerate(infos):
            batched = self._add_info(batched, info, lane)
        return batched

    def close(self, **_: Any) -> None:
        if not self.closed:
            self.closed = True
            self.venv.close()
