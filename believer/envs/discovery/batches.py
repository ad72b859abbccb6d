"""Batched simulators with conventions of their own, as Gymnasium vector environments.

torch is never imported here: a simulator that speaks in tensors has already done so.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from believer.envs.discovery.baselines import BaselinesVector
from believer.envs.discovery.sources import Source
from believer.envs.discovery.spaces import parts_of
from believer.envs.discovery.values import copy_of, infer_space
from believer.envs.simulator import SimulatorError
from believer.errors import BelieverError

SEEN_GROUPS, STATE_GROUP = ("policy", "actor"), "critic"


def wrapped_in(env: Any) -> Iterator[Any]:
    """Each wrapper from the outside in, whoever's they are, and then the simulator."""
    while hasattr(env, "step"):
        yield env
        own = getattr(env, "__dict__", {})
        env = own.get("env", own.get("_env"))


def look_up(env: Any, name: str, default: Any = None) -> Any:
    return next((getattr(each, name) for each in wrapped_in(env) if hasattr(each, name)), default)


def as_vector(env: Any, state: str | None) -> Any:
    """A batch as a vector environment. Any other environment comes back as it is."""
    if hasattr(env, "env_method") and hasattr(env, "step_wait"):
        return BaselinesVector(env)
    if "torch" not in sys.modules or look_up(env, "num_envs") is None:
        return env
    if type(env) in (SyncVectorEnv, AsyncVectorEnv):
        return env
    with without_gradients():
        shown = env.get_observations() if _is_rsl(env) else env.reset()[0]
    if (tensor := _first_tensor(shown)) is None:
        return env
    grouped = isinstance(shown, Mapping) and any(group in shown for group in SEEN_GROUPS)
    inner = getattr(env, "unwrapped", env)
    if isinstance(inner, VectorEnv) and not grouped:
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode != AutoresetMode.SAME_STEP or isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            return TensorActions(env, tensor.device)
    return TensorBatch(env, shown, tensor.device, state)


@contextmanager
def without_gradients() -> Iterator[None]:
    """Tensors made in inference mode could never again be changed outside it, as a reset does."""
    torch = sys.modules["torch"]
    with torch.inference_mode(False), torch.no_grad():
        yield


def _is_rsl(env: Any) -> bool:
    return hasattr(env, "get_observations") and hasattr(env, "num_actions")


def _first_tensor(value: Any) -> Any:
    if isinstance(value, Mapping | tuple):
        parts = map(_first_tensor, value.values() if isinstance(value, Mapping) else value)
        return next((part for part in parts if part is not None), None)
    return value if hasattr(value, "detach") else None


def _own_tensors(actions: Any, space: spaces.Space, device: Any) -> Any:
    if parts := {key: _own_tensors(actions[key], part, device) for key, part in parts_of(space)}:
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    torch = sys.modules["torch"]
    return torch.as_tensor(actions).to(device, getattr(torch, str(space.dtype)), copy=True)


class TensorActions(VectorWrapper):
    """Around a vector environment that keeps Gymnasium's rules, but in tensors."""

    def __init__(self, env: VectorEnv, device: Any) -> None:
        super().__init__(env)
        self._device = device

    def step(self, actions: Any) -> Any:
        with without_gradients():
            return self.env.step(_own_tensors(actions, self.single_action_space, self._device))


class TensorBatch(VectorEnv):
    """Isaac Lab's, mjlab's, rsl_rl's or ManiSkill's, which all restart a lane in the same step."""

    def __init__(self, env: Any, shown: Any, device: Any, state: str | None) -> None:
        self.simulator, self.device, self.torch = env, device, sys.modules["torch"]
        self.num_envs, self.state_option = int(look_up(env, "num_envs")), state
        self.notes = [f"The simulator's tensors are on {device}."]
        self._is_rsl = _is_rsl(env)
        self.single_action_space = self._action_space()
        # Their own spaces are not all Gymnasium's, and not all true.
        lane = _first_lane(self._chosen_groups(shown), self.num_envs)
        self.single_observation_space = infer_space([copy_of(lane)])
        # A bare ManiSkill environment leaves restarts to its caller, and mjlab's can be told to.
        restarts = look_up(env, "auto_reset", look_up(env, "elapsed_steps") is None)
        self._restarts_by_ids = not getattr(look_up(env, "cfg"), "auto_reset", True)
        self.restarts = restarts and not self._restarts_by_ids
        self._timed = look_up(env, "episode_length_buf") is not None

    def __getattr__(self, name: str) -> Any:
        if name != "simulator" and (found := look_up(self.simulator, name)) is not None:
            return found
        raise AttributeError(name)

    def _chosen_groups(self, shown: Any) -> Any:
        seen = [group for group in SEEN_GROUPS if isinstance(shown, Mapping) and group in shown]
        if not seen:
            return shown
        if self.state_option is None and STATE_GROUP in shown:
            self.state_option = f"obs:{STATE_GROUP}"
        source = Source.parse(self.state_option or "none")
        named = [key.split(".")[0] for key in source.key.split(",") if source.kind == "obs"]
        kept = {key: part for key, part in shown.items() if key in (seen[0], *named)}
        if left_out := [key for key, _ in shown.items() if key not in (*kept, STATE_GROUP)]:
            self.notes.append(f"These observation groups are left out: {', '.join(left_out)}.")
        return kept

    def _action_space(self) -> spaces.Space:
        space = look_up(self.simulator, "single_action_space")
        if isinstance(space, spaces.Space):
            return space
        if hasattr(space, "low"):  # mjlab's own Box.
            low, high = (np.full(space.shape, b, np.float32) for b in (space.low, space.high))
            return spaces.Box(low, high)
        if self._is_rsl:
            return spaces.Box(-np.inf, np.inf, (self.simulator.num_actions,))
        raise BelieverError(
            "a tensor simulator needs a single_action_space, or rsl_rl's num_actions"
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        env = self.simulator
        with without_gradients():
            if not self._is_rsl:
                return env.reset(seed=seed)
            if seed is not None and hasattr(env, "seed"):
                env.seed(seed)
            if hasattr(env, "reset"):
                env.reset()
            else:  # rsl_rl asks for none, so every lane is timed out instead.
                self.time_out(np.ones(self.num_envs, bool))
                self.step(np.zeros((self.num_envs, env.num_actions)))
            return env.get_observations(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        """In tensors, which the simulator may write over. See `restarts`."""
        with without_gradients():
            result = self.simulator.step(
                _own_tensors(actions, self.single_action_space, self.device)
            )
        if not isinstance(result, tuple) or len(result) != (4 if self._is_rsl else 5):
            ends = "dones" if self._is_rsl else "terminated, truncated"
            raise SimulatorError(f"step must return (observations, rewards, {ends}, extras)")
        if not self._is_rsl:
            return result
        shown, reward, done, extras = result
        done, late = done.bool(), extras.get("time_outs")
        late = done & (False if late is None else late.bool())
        return shown, reward, done & ~late, late, extras

    def restart(self, ended: np.ndarray) -> tuple[Any, dict]:
        with without_gradients():
            lanes = self.torch.as_tensor(np.flatnonzero(ended), device=self.device)
            if self._restarts_by_ids:
                return self.simulator.reset(env_ids=lanes)
            return self.simulator.reset(options={"env_idx": lanes})

    def time_out(self, lanes: np.ndarray) -> None:
        """Have the next step end these lanes' episodes, where the simulator counts their steps."""
        if self._timed:
            ages, limit = self.episode_length_buf, self.max_episode_length
            with without_gradients():
                due = self.torch.as_tensor(lanes, device=ages.device)
                ages.copy_(self.torch.where(due, limit, ages))

    def close(self, **_: Any) -> None:
        if not self.closed and hasattr(self.simulator, "close"):
            self.closed = True
            self.simulator.close()


def _first_lane(value: Any, lanes: int) -> Any:
    if isinstance(value, Mapping):
        return {key: _first_lane(part, lanes) for key, part in value.items()}
    if tuple(value.shape[:1]) != (lanes,):
        raise SimulatorError(
            f"a simulator of {lanes} lanes gave an observation of shape {tuple(value.shape)}; "
            "its first axis must be the lane"
        )
    return value[0]
