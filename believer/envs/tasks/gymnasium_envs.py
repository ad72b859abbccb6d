"""The built-in tasks as Gymnasium environments: the batch itself, and a view of a batch of one."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from believer.envs.beliefs import ExactBelief
from believer.envs.tasks import TASKS, Task, gymnasium_id

_RENDERING = {"render_modes": ["rgb_array"], "render_fps": 8}


def register_tasks() -> None:
    for name in TASKS:
        gymnasium.register(
            gymnasium_id(name),
            entry_point=f"{__name__}:TaskEnv",
            vector_entry_point=f"{__name__}:TaskVectorEnv",
            kwargs={"task": name},
        )


class TaskEnv(gymnasium.Env):
    metadata = _RENDERING

    def __init__(self, task: str, render_mode: str | None = None, **args: Any) -> None:
        self.task = TASKS[task](1, **args)
        self.render_mode = render_mode
        self.observation_space = self.task.observation_space
        self.state_space = self.task.state_space
        self.action_space = self.task.action_space
        self.max_episode_steps = self.task.time_limit

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.task.rng = self.np_random
        self.task.restart(np.arange(1))
        return self.task.observe()[0], self._info(terminated=False)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated = self.task.step(_checked(self.task, [action]))
        info = self._info(terminated.item())
        return self.task.observe()[0], reward.item(), terminated.item(), truncated.item(), info

    def exact_belief(self) -> ExactBelief | None:
        return self.task.exact_belief(0)

    def render(self) -> Any:
        return _picture(self.task, 0) if self.render_mode else None

    def _info(self, terminated: bool) -> dict[str, Any]:
        # Reset gives the same keys as step, which Minari needs in order to record them.
        success = {"is_success": terminated} if self.task.wins_by_ending else {}
        return {"state": self.task.state()[0]} | success


class TaskVectorEnv(VectorEnv):
    """Like Gymnasium's own, it resets a lane on the step after its end unless told otherwise."""

    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **args: Any,
    ) -> None:
        self.task = TASKS[task](num_envs, **args)
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = _RENDERING | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = self.task.observation_space
        self.single_state_space = self.task.state_space
        self.single_action_space = self.task.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.state_space = batch_space(self.single_state_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.max_episode_steps = self.task.time_limit
        self._ended = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.task.rng = self.np_random
        self._restart((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self.task.observe(), self._info(state=self.task.state())

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self.autoreset_mode == AutoresetMode.DISABLED and self._ended.any():
            raise gymnasium.error.ResetNeeded("reset the lanes that ended, with `reset_mask`")
        reward, terminated, truncated = self.task.step(_checked(self.task, actions))
        if self._ended.any():
            reward[self._ended] = terminated[self._ended] = truncated[self._ended] = 0
            self._restart(self._ended)
        self._ended = terminated | truncated
        observation, info = self.task.observe(), self._info(state=self.task.state())
        if self.task.wins_by_ending:
            info |= self._info(is_success=terminated.copy())
        if self.autoreset_mode == AutoresetMode.SAME_STEP and self._ended.any():
            ended = self._ended.copy()
            last = (one if done else None for one, done in zip(observation, ended, strict=True))
            final = self._info(ended, final_obs=np.fromiter(last, object), final_info=info)
            self._restart(ended)
            observation, info = self.task.observe(), self._info(state=self.task.state()) | final
        return observation, reward, terminated, truncated, info

    def exact_belief(self) -> list[ExactBelief | None]:
        return [self.task.exact_belief(lane) for lane in range(self.num_envs)]

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return tuple(_picture(self.task, lane) for lane in range(self.num_envs))

    def _restart(self, lanes: np.ndarray) -> None:
        self.task.restart(np.flatnonzero(lanes))
        self._ended = self._ended & ~lanes

    def _info(self, lanes: np.ndarray | None = None, **entries: Any) -> dict[str, Any]:
        present = np.ones(self.num_envs, bool) if lanes is None else lanes
        return entries | {f"_{key}": present.copy() for key in entries}


def _checked(task: Task, actions: Any) -> np.ndarray:
    """The actions as an array. A continuous one may be out of range, since the rules clip it."""
    array, space = np.asarray(actions), task.action_space
    if isinstance(space, gymnasium.spaces.Discrete):
        valid = array.dtype.kind in "iu" and ((array >= 0) & (array < space.n)).all()
    else:
        valid = array.dtype.kind in "iuf" and np.isfinite(array).all()
    if not valid or array.shape != (task.lanes, *(space.shape or ())):
        raise ValueError(f"expected an action from {space} for each of {task.lanes} lane(s)")
    return array.astype(np.int64) if array.dtype.kind == "u" else array


def _picture(task: Task, lane: int) -> np.ndarray:
    from believer.envs.tasks.pictures import (
        picture,  # It imports minigrid and pygame, which is slow.
    )

    return picture(task, lane)
