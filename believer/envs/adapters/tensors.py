"""A batched simulator that takes and gives torch tensors. Its frames stay on its device."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from believer.envs.adapters.base import Adapter, lane_seeds
from believer.envs.discovery.batches import TensorBatch, wrapped_in
from believer.envs.discovery.layout import Layout
from believer.envs.discovery.values import pick_or_none
from believer.envs.hooks import MAX_NAMES, Call, Sums
from believer.envs.simulator import Frame, StepResult, blaming_environment
from believer.spec import as_array

_FINALS = ("final_observation", "final_obs")
_NOT_LOGGED = (*_FINALS, "final_info", "time_outs", "observations", "state", "action_mask")
_MOST_PENDING = 256  # Steps whose logged tensors wait on the device.


class TensorLanes(Adapter):
    """A step waits for the device once, to fetch its rewards, its endings and a check for NaN."""

    def __init__(self, env: TensorBatch, layout: Layout) -> None:
        super().__init__(layout, env.num_envs)
        self._env, self._torch, self._as_tensors = env, env.torch, False
        self.notes += env.notes
        self._read_state = layout.state_source.reader(env)
        self._read_mask = layout.mask_source.reader(env)
        self._types = [getattr(self._torch, column.field.dtype) for column in self._columns]
        self._logged: dict[str, list[Any]] = defaultdict(list)

    def use_tensors(self) -> bool:
        self._as_tensors = True
        return True

    def reset(self, seed: int) -> Frame:
        with blaming_environment("resetting"):
            shown, info = self._env.reset(seed=lane_seeds(seed, 1)[0])
            self._latest = self._read(shown, info)
            self._fetch(self._latest)
            return self._give(self._latest, self._mask(shown, info))

    def step(self, actions: Any, cut: np.ndarray | None = None) -> StepResult:
        with blaming_environment("stepping"):
            if cut is not None and cut.any():
                self._env.time_out(cut)
            shown, *outcomes, info = self._env.step(self.interface.action.unpack(actions))
            tensors = self._read(shown, info)
            reward, *endings = self._fetch(tensors, *outcomes)
            terminated, truncated = endings[0] > 0, endings[1] > endings[0]
            ended = terminated | truncated
            last_info: Mapping[str, Any] = info
            success = final = None
            if ended.any():
                last_info = told if isinstance(told := info.get("final_info"), Mapping) else info
                success = _success(last_info, ended)
            self._log(last_info)
            if truncated.any():
                last = self._last_frame(info, last_info) if self._env.restarts else tensors
                self._fetch(last := [tensor[truncated] for tensor in last])
                final = self._give(last, None)
            if ended.any() and not self._env.restarts:
                shown, info = self._env.restart(ended)
                self._fetch(tensors := self._read(shown, info))
            self._latest, frame = tensors, self._give(tensors, self._mask(shown, info))
        everyone = np.ones(self.lanes, bool)
        return StepResult(
            frame, ended, self._rewards(reward), terminated, truncated, everyone, final, success
        )

    def call(self, call: Call) -> list[Any]:
        with blaming_environment(f"answering {call.name}"):
            return [call.on(wrapped_in(self._env.simulator))]

    def take_infos(self) -> Sums:
        self._add_up_logged()
        return super().take_infos()

    def close(self) -> None:
        with blaming_environment("closing"):
            self._env.close()

    def _read(self, shown: Any, info: Any, stale_state: bool = False) -> list[Any]:
        """A copy of each field, since simulators write over their buffers."""
        state = self._read_state(shown, info) if self._read_state and not stale_state else None
        tensors: list[Any] = []
        for index, (column, dtype) in enumerate(zip(self._columns, self._types, strict=True)):
            if index >= self._seen and stale_state:
                return tensors + self._latest[index:]
            value = pick_or_none(column.field, shown if index < self._seen else state)
            if value is None:
                raise self._missing(column)
            if not hasattr(value, "detach") or value.shape != (self.lanes, *column.field.shape):
                value = self._torch.from_numpy(column.conform(value))
            tensors.append(value.detach().to(self._env.device, dtype, copy=True))
        return tensors

    def _last_frame(self, info: Any, last_info: Any) -> list[Any]:
        """Where the simulator gives none, a time-out is bootstrapped from the frame before it."""
        shown = next((info[key] for key in _FINALS if key in info), None)
        if not (isinstance(shown, Mapping) or hasattr(shown, "detach")):
            return self._latest
        kind = self._layout.state_source.kind
        is_told = kind == "obs" or (kind == "info" and last_info is not info)
        return self._read(shown, last_info, stale_state=not is_told)

    def _fetch(self, tensors: list[Any], *outcomes: Any) -> np.ndarray:
        """The `outcomes` [B] on the host, once the frame's `tensors` are known to be finite."""
        parts = [outcome.detach().reshape(self.lanes) for outcome in outcomes]
        parts += [tensor.sum().reshape(1) for tensor in tensors if tensor.is_floating_point()]
        joined = as_array(self._torch.cat(parts)) if parts else np.zeros(0)
        size = len(outcomes) * self.lanes
        if not np.isfinite(joined[size:]).all():
            for column, tensor in zip(self._columns, tensors, strict=True):
                column.conform(as_array(tensor))  # Which names the fault, unless a sum overflowed.
        return joined[:size].reshape(len(outcomes), self.lanes)

    def _mask(self, shown: Any, info: Any) -> np.ndarray | None:
        if self._masks is None or self._read_mask is None:
            return None
        return self._masks.conform(self.interface.action.flat_mask(self._read_mask(shown, info)))

    def _give(self, tensors: list[Any], mask: np.ndarray | None) -> Frame:
        if mask is None and self._masks:
            mask = np.ones((len(tensors[0]), self._masks.size), bool)
        arrays = tensors if self._as_tensors else [as_array(t).copy() for t in tensors]
        return Frame(arrays[: self._seen], arrays[self._seen :], mask)

    def _log(self, info: Mapping[str, Any], prefix: str = "") -> None:
        for key, value in info.items():
            if key in _NOT_LOGGED or str(key).startswith("_"):
                continue
            if isinstance(value, Mapping):
                self._log(value, f"{prefix}{key}/")
            elif not hasattr(value, "detach"):
                self._tally.add({key: value}, prefix)
            elif value.ndim <= 1 and value.numel():
                pending = self._logged[f"{prefix}{key}"]
                pending.append(value.detach().mean(dtype=self._torch.float32))
                if len(pending) > _MOST_PENDING or len(self._logged) > MAX_NAMES:
                    self._add_up_logged()

    def _add_up_logged(self) -> None:
        for name, pending in self._logged.items():
            values = as_array(self._torch.stack(pending))
            values = values[np.isfinite(values)]
            self._tally.count(name, float(values.sum(dtype=float)), len(values))
        self._logged.clear()


def _success(info: Mapping[str, Any], ended: np.ndarray) -> np.ndarray | None:
    success = info.get("is_success", info.get("success"))
    if getattr(success, "shape", None) != ended.shape:
        return None
    return as_array(success).astype(bool) & ended
