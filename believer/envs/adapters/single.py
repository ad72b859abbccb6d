"""Ordinary Gymnasium environments, one for each lane, stepped in this process."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np

from believer.envs.adapters.base import Adapter, lane_seeds
from believer.envs.beliefs import ExactBelief
from believer.envs.discovery.layout import Layout, as_given
from believer.envs.discovery.sources import attribute, layers
from believer.envs.discovery.values import flatten_mask
from believer.envs.hooks import Call
from believer.envs.simulator import Frame, Simulator, StepResult, blaming_environment
from believer.spec import as_array

_UNCHANGING = (float, int, np.float64, np.float32)


def own_copy(value: Any) -> np.ndarray:
    return value.copy() if type(value) is np.ndarray else as_array(value).copy()


def own_reward(reward: Any) -> Any:
    return reward if type(reward) in _UNCHANGING else own_copy(reward)


class EnvLanes(Adapter):
    """Each value is copied as soon as it is returned, since environments reuse their arrays."""

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        layout: Layout,
        make_again: Callable[[], Simulator] | None = None,
    ) -> None:
        super().__init__(layout, len(envs))
        self._envs, self._make_again = envs, make_again
        self._calls: list[Call] = []
        # An environment may have no `state` attribute until it has been reset.
        self._readers: list[tuple[Any, Any]] = []
        self._places = [
            (column, index >= self._seen, column.field.path)
            for index, column in enumerate(self._columns)
        ]

    def reset(self, seed: int) -> Frame:
        return self.reset_lanes(lane_seeds(seed, self.lanes))

    def reset_lanes(self, seeds: Sequence[int]) -> Frame:
        values: list[np.ndarray] = []
        masks: list[np.ndarray] = []
        self._readers = []
        with blaming_environment("resetting"):
            for env, seed in zip(self._envs, seeds, strict=True):
                observation, info = env.reset(seed=seed)
                read_state = self._layout.state_source.reader(env)
                read_mask = self._layout.mask_source.reader(env)
                self._readers.append((read_state, read_mask))
                self._copy(observation, info, read_state, values)
                if read_mask:
                    masks.append(flatten_mask(read_mask(observation, info), self.interface.action))
            return self._frame(self._by_column(values), masks)

    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> StepResult:
        terminations, truncations = np.zeros(self.lanes, bool), np.zeros(self.lanes, bool)
        success = None
        rewards: list[Any] = []
        values: list[np.ndarray] = []
        finals: list[np.ndarray] = []
        masks: list[np.ndarray] = []
        copy, tally, given = self._copy, self._tally.add, as_given(actions, self.interface.action)
        cuts = [False] * self.lanes if cut is None else cut.tolist()
        with blaming_environment("stepping"):
            for env, action, is_cut, (read_state, read_mask) in zip(
                self._envs, given, cuts, self._readers, strict=True
            ):
                observation, reward, terminated, truncated, info = env.step(action)
                rewards.append(own_reward(reward))
                tally(info)
                if terminated or truncated or is_cut:
                    lane = len(rewards) - 1
                    if terminated:
                        terminations[lane] = True
                    else:
                        truncations[lane] = True
                        copy(observation, info, read_state, finals)
                    if "is_success" in info:
                        success = np.zeros(self.lanes, bool) if success is None else success
                        success[lane] = bool(info["is_success"])
                    observation, info = env.reset()
                copy(observation, info, read_state, values)
                if read_mask:
                    masks.append(flatten_mask(read_mask(observation, info), self.interface.action))
            return StepResult(
                frame=self._frame(self._by_column(values), masks),
                first=terminations | truncations,
                reward=self._rewards(rewards),
                terminated=terminations,
                truncated=truncations,
                counted=np.ones(self.lanes, bool),
                final=self._frame(self._by_column(finals)) if finals else None,
                success=success,
            )

    def exact_belief(self, lane: int) -> ExactBelief | None:
        with blaming_environment("giving its exact belief"):
            hook = attribute(self._envs[lane], "exact_belief")
            return self._belief(hook()) if hook and self.state else None

    def call(self, call: Call) -> list[Any]:
        with blaming_environment(f"answering {call.name}"):
            return [call.on(layers(env)) for env in self._envs]

    def catch_up(self, calls: Iterable[Call]) -> None:
        self._calls += (calls := list(calls))  # For the next fork, which makes its own lanes.
        super().catch_up(calls)

    def opener_for_fork(self) -> Callable[[], Simulator] | None:
        if (make := self._make_again) is None:
            return None

        def open_again() -> Simulator:
            lanes = make()
            if self._calls:
                lanes.reset(0)
                lanes.catch_up(self._calls)
            return lanes

        return open_again

    def close(self) -> None:
        envs, self._envs = self._envs, []
        with blaming_environment("closing"):
            for env in envs:
                env.close()

    def _copy(self, observation: Any, info: Any, read_state: Any, values: list[Any]) -> None:
        state: Any = read_state(observation, info) if read_state else None
        for column, hidden, path in self._places:
            value = state if hidden else observation
            try:
                for key in path:
                    value = value[key]
            except LookupError, TypeError:
                value = None
            if value is None:
                raise self._missing(column)
            values.append(value if type(value) is int else own_copy(value))
        if self._layout.state_keys:
            self._check_keys(state)

    def _by_column(self, values: list[np.ndarray]) -> list[list[np.ndarray]]:
        count = len(self._columns)
        return [values[index::count] for index in range(count)]
