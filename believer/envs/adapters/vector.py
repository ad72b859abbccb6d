"""A native Gymnasium vector environment, in any autoreset mode."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from believer.envs.adapters.base import Adapter, lane_seeds
from believer.envs.beliefs import ExactBelief
from believer.envs.discovery.layout import Layout
from believer.envs.discovery.sources import (
    Source,
    attribute,
    by_lane,
    from_info,
    is_per_lane,
    lane_of,
    layers,
)
from believer.envs.discovery.spaces import Path
from believer.envs.discovery.values import flatten_mask
from believer.envs.hooks import Call, pack, unpack
from believer.envs.simulator import Frame, SimulatorError, StepResult, blaming_environment
from believer.spec import as_array


class VectorLanes(Adapter):
    def __init__(self, env: VectorEnv, layout: Layout) -> None:
        super().__init__(layout, env.num_envs)
        self._env = env
        # The attribute comes first: Gymnasium's own classes write the mode into a `metadata` dict
        # that every vector of one environment class shares.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._read_state = layout.state_source.reader(env)
        self._read_mask = layout.mask_source.reader(env)
        self._offer_beliefs = attribute(env, "exact_belief") if self.state else None
        self._beliefs: Any = None
        self._everyone = np.ones(self.lanes, bool)
        self._ended = ~self._everyone
        self._loses_final_state = (
            self._mode == AutoresetMode.SAME_STEP and layout.state_source.kind == "attr"
        )
        if self._loses_final_state:
            self.notes.append(
                "The environment resets before its state can be read, so a truncated episode's "
                'last state is taken from the step before. info["state"] has no such gap.'
            )

    def reset(self, seed: int) -> Frame:
        self._ended, self._beliefs = ~self._everyone, None
        with blaming_environment("resetting"):
            # Vector environments add the lane to this, so it is scattered first.
            observation, info = self._env.reset(seed=lane_seeds(seed, 1)[0])
            return self._keep(self._read(observation, info, self._everyone))

    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> StepResult:
        self._beliefs = None
        with blaming_environment("stepping"):
            own = np.array(actions, self.interface.action.dtype)
            observation, reward, terminated, truncated, info = self._env.step(
                self.interface.action.unpack(own)
            )
            counted = ~self._ended
            terminated = as_array(terminated).astype(bool) & counted
            truncated = as_array(truncated).astype(bool) & counted & ~terminated
            reward = self._rewards(reward) * counted
            first = ended = terminated | truncated
            same_step = self._mode == AutoresetMode.SAME_STEP
            success = _success(info.get("final_info", {}) if same_step else info, ended)

            self._tally.add_batch(info, ~ended if same_step else counted)
            if same_step and ended.any() and isinstance(info.get("final_info"), Mapping):
                self._tally.add_batch(info["final_info"], ended)

            final = None
            if same_step:
                frame = self._read(observation, info, self._everyone)
                if truncated.any():
                    final = self._read_final(info, truncated)
            else:
                if truncated.any():
                    final = self._read(observation, info, truncated, acting=False)
                frame = self._read_around(observation, info, ended)
                if self._mode == AutoresetMode.NEXT_STEP:
                    first, self._ended = self._ended, ended
                    if final is not None:
                        frame.assign(truncated, final)
                elif ended.any():
                    observation, info = self._env.reset(options={"reset_mask": ended.copy()})
                    frame.assign(ended, self._read(observation, info, ended))
        frame = self._keep(frame)
        return StepResult(
            frame, first.copy(), reward, terminated, truncated, counted, final, success
        )

    def exact_belief(self, lane: int) -> ExactBelief | None:
        if self._offer_beliefs is None:
            return None
        with blaming_environment("giving its exact belief"):
            if self._beliefs is None:
                self._beliefs = self._offer_beliefs()
            return None if self._beliefs is None else self._belief(self._beliefs[lane])

    def call(self, call: Call) -> list[Any]:
        inner, outer = self._env.unwrapped, list(layers(self._env))
        with blaming_environment(f"answering {call.name}"):
            if any(hasattr(layer, call.name) for layer in outer) or not hasattr(inner, "set_attr"):
                return [call.on(outer)]
            members: Any = inner  # Like Gymnasium's own vectors, it reaches each of its members.
            arguments = list(map(unpack, call.arguments))
            if call.sets:
                members.call(call.name)  # Which fails where they have no such attribute.
                members.set_attr(call.name, arguments * self.lanes)
                return [None] * self.lanes
            keywords = {key: unpack(value) for key, value in call.keywords.items()}
            return list(map(pack, members.call(call.name, *arguments, **keywords)))

    def close(self) -> None:
        with blaming_environment("closing"):
            self._env.close()

    def _keep(self, frame: Frame) -> Frame:
        self._previous = frame.select(self._everyone)
        return frame

    def _read_around(self, observation: Any, info: Any, ended: np.ndarray) -> Frame:
        """A frame in which ended lanes repeat their last one, as a terminal frame may be junk."""
        if not ended.any():
            return self._read(observation, info, self._everyone)
        frame = self._previous
        if not ended.all():
            frame.assign(~ended, self._read(observation, info, ~ended))
        return frame

    def _read_final(self, info: Any, lanes: np.ndarray) -> Frame:
        if "final_obs" not in info:
            raise SimulatorError(
                'a vector environment that resets in the same step must give info["final_obs"]'
            )
        return self._read(info["final_obs"], info.get("final_info", {}), lanes, acting=False)

    def _read(self, observation: Any, info: Any, lanes: np.ndarray, acting: bool = True) -> Frame:
        """The frame of the lanes that a boolean mask names."""
        stale = self._loses_final_state and not acting
        state = None
        if self._read_state and not stale and _covers(info, self._layout.state_source, lanes):
            state = self._read_state(observation, info)
        columns = []
        for index, column in enumerate(self._columns):
            hidden = index >= self._seen
            if hidden and stale:
                values = self._previous.state[index - self._seen][lanes]
            else:
                values = _gather(state if hidden else observation, column.field.path, lanes)
            if values is None:
                raise self._missing(column)
            columns.append(values)
        if state is not None and not is_per_lane(state):
            self._check_keys(state)
        return self._frame(
            columns, self._gather_masks(observation, info, lanes) if acting else None
        )

    def _gather_masks(self, observation: Any, info: Any, lanes: np.ndarray) -> Any:
        if self._read_mask is None:
            return None
        present = _covers(info, self._layout.mask_source, lanes)
        masks = self._read_mask(observation, info) if present else None
        if masks is None or isinstance(masks, tuple | Mapping):
            return [
                flatten_mask(lane_of(masks, i, self.lanes), self.interface.action)
                for i in np.flatnonzero(lanes).tolist()
            ]
        return _gather(masks, (), lanes)


def _covers(info: Any, source: Source, lanes: np.ndarray) -> bool:
    """Gymnasium pads an info entry with zeros for the lanes that lack it, and flags the rest."""
    flags = info.get(f"_{source.key}") if source.kind == "info" else None
    return flags is None or bool(np.asarray(flags)[lanes].all())


def _gather(value: Any, path: Path, lanes: np.ndarray) -> Any:
    """A field's values in some lanes, from batched arrays or one object a lane; None if absent."""
    if value is None:
        return None
    if is_per_lane(value):
        picked = [value[lane] for lane in np.flatnonzero(lanes)]
        for key in path:
            picked = [None if one is None else one[key] for one in picked]
        return None if any(one is None for one in picked) else picked
    if path:
        if isinstance(value, Mapping) and not _covers(value, Source("info", str(path[0])), lanes):
            return None
        part = value.get(path[0]) if isinstance(value, Mapping) else value[path[0]]
        return _gather(part, path[1:], lanes)
    array = np.moveaxis(as_array(value), 0, 1) if isinstance(value, tuple) else as_array(value)
    return by_lane(array, len(lanes))[lanes]


def _success(info: Any, ended: np.ndarray) -> np.ndarray | None:
    success = from_info(info, "is_success") if ended.any() else None
    return None if success is None else as_array(success).astype(bool) & ended
