"""One run of a model: steps are laid side by side in arrays, checked, and handed their results.

Python's cost is per message and NumPy's per call, so steps stay as bytes until they are in the
arrays, and values are checked once for the whole run.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from believer.deploy.errors import InvalidRequest, ServingError
from believer.deploy.model.noise import Noise
from believer.deploy.model.runtime import Model, brief
from believer.deploy.session.step import Step
from believer.deploy.session.tensors import Formats, all_finite

_OUTPUTS = ("action", "next_memory")
Watcher = Callable[[np.ndarray], None]
_ONE, _ZERO = np.array(1, np.uint64), np.array(0, np.float32)


class Run:
    """The arrays for this many lanes. Setting them up is much of a lone lane's cost, so it can be
    used again, by one thread at a time."""

    def __init__(
        self,
        model: Model,
        formats: Formats,
        record: np.dtype,
        noise: Noise,
        lanes: int,
        watcher: Watcher | None,
    ) -> None:
        self._watcher, self._outputs = watcher, (*_OUTPUTS, "surprise") if watcher else _OUTPUTS
        self._model, self._formats, self._draw = model, formats, noise
        self._record_bytes = record.itemsize
        self._records = np.empty(lanes * record.itemsize, np.uint8).data
        records = np.frombuffer(self._records, record)
        self._keys, self._taken = records["key"], records["steps"]
        self._memory, self._action = records["memory"], records["action"]
        judging = model.spec.surprise_memory_size
        self._judging, self._acting = self._memory[:, :judging], self._memory[:, judging:]
        self._first = np.empty(lanes, bool)
        self._noise = np.empty((lanes, model.spec.noise_size), np.float32)
        self._feeds = {
            "memory": self._memory,
            "previous_action": self._action,
            "first": self._first,
            "noise": self._noise,
        }
        given = [*formats.observation, *filter(None, [formats.mask])]
        self._given = []  # The bytes of each, and of its rows.
        for format in given:
            data = np.empty(lanes * format.row_bytes, np.uint8).data
            self._feeds[format.name] = format.array(data)
            self._given.append((data, format.row_bytes))
        self._checked = [(one, self._feeds[one.name]) for one in given if one.needs_check]
        self._computations: dict[tuple[str, ...], Callable[[], list[np.ndarray]]] = {}

    def take(self, steps: list[Step]) -> None:
        """Give every step its results and next records, or raise and give none."""
        size, records = self._record_bytes, self._records
        start, plain = 0, True
        for step in steps:
            end = start + step.count
            records[start * size : end * size] = step.records
            for (data, row), tensor in zip(self._given, (*step.observation, step.mask)):  # noqa: B905
                data[start * row : end * row] = tensor
            if step.first or step.executed or step.most_likely or step.extras:
                plain = False
            start = end
        for format, rows in self._checked:
            format.check(rows)
        if self._formats.mask:
            self._formats.check_choices(self._feeds["mask"])
        np.logical_not(self._taken, self._first)
        self._draw(self._keys, self._taken, self._noise)

        outputs = self._outputs if plain else self._adjust(steps)
        results = self._compute(outputs)
        actions = results[0].copy()
        if outputs is _OUTPUTS:
            # The surprise has missed a step, so it must begin afresh if it is ever asked for.
            self._action[...], self._acting[...], self._judging[...] = actions, results[1], _ZERO
        else:
            self._action[...], self._memory[...] = actions, results[1]
            self._share_surprise(steps, results[2])
        self._taken += _ONE

        start = 0
        for step in steps:
            end = start + step.count
            step.records = bytearray(records[start * size : end * size])
            step.results = [actions[start:end]]
            for name in step.extras:
                step.results.append(results[outputs.index(name)][start:end].copy())
            start = end

    def _share_surprise(self, steps: list[Step], watched: np.ndarray) -> None:
        """Without a watcher, a step that did not ask ends as it would have in a run of its own."""
        if self._watcher:
            self._watcher(watched)
            return
        start = 0
        for step in steps:
            if not step.extras:
                self._judging[start : start + step.count] = _ZERO
            start += step.count

    def _adjust(self, steps: list[Step]) -> tuple[str, ...]:
        """Apply the steps' options to the arrays, and name the outputs that they want."""
        outputs: tuple[str, ...] = self._outputs
        start, first, action = 0, self._first, self._formats.action
        for step in steps:
            end = start + step.count
            if step.first:
                first[start:end] |= np.frombuffer(step.first, bool)
            if step.executed:
                going_on = ~first[start:end]
                executed = action.array(step.executed)[going_on]
                action.check(executed)
                self._action[start:end][going_on] = executed
            if step.most_likely:
                self._noise[start:end, : self._model.spec.action_noise_size] = 0
            if step.extras:
                outputs += tuple(name for name in step.extras if name not in outputs)
            start = end
        return outputs

    def _compute(self, outputs: tuple[str, ...]) -> list[np.ndarray]:
        if outputs not in self._computations:
            model, feeds = self._model, self._feeds
            if outputs is _OUTPUTS:
                model, feeds = model.acting, feeds | {"memory": self._acting}
            # Only the fields of a single record are contiguous, as binding needs.
            prepare = model.bind if len(self._first) == 1 else partial(partial, model.compute)
            self._computations[outputs] = prepare(outputs, feeds)
        try:
            results = self._computations[outputs]()
        except Exception as error:  # onnxruntime's errors share no narrower base.
            kind = InvalidRequest if "INVALID_ARGUMENT" in str(error) else ServingError
            raise kind(f"the model failed on this step: {brief(error)}") from None
        # One NaN in memory would spoil every later action of the episode.
        for result in results:
            if result.dtype.kind == "f" and not all_finite(result):
                raise InvalidRequest("the model overflowed: an input is far outside its range")
        return results
