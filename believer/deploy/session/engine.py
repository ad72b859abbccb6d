"""Runs the steps of many sessions through one model, as one batch.

Python's cost is per message and NumPy's per call, so steps stay as bytes until the batch is
joined, and values are checked once for the whole batch.
"""

import math
import time

import numpy as np

from believer.deploy.errors import InvalidRequest, ServingError
from believer.deploy.model.noise import Noise, lane_keys
from believer.deploy.model.runtime import Model, brief, lowest
from believer.deploy.session.step import Step
from believer.deploy.session.tensors import Formats, all_finite, all_true
from believer.spec import Field
from believer.v1 import agent_pb2 as pb

_OUTPUTS = ["action", "next_memory"]
_OUTPUTS_WITH_BELIEF = [*_OUTPUTS, "belief_mean", "belief_spread"]
# Bounds the activations that onnxruntime holds, however many lanes a batch has.
MAX_RUN_LANES = 512
_ONE = np.array(1, np.uint64)


class Engine:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.spec = spec = model.spec
        self.formats = Formats(spec, spec.code_size)
        # All that a lane carries from one step to the next.
        self.record = np.dtype(
            [
                ("key", np.uint64),
                ("steps", np.uint64),
                ("memory", np.float32, (spec.memory_size,)),
                ("action", spec.action.dtype, spec.action.shape),
            ],
            align=True,
        )
        self._lane_seconds = math.inf
        self._noise = Noise(spec.noise_size)
        if spec.masked:
            self._mask_starts = np.cumsum([0, *spec.action.choices()[:-1]])

    def describe(self, name: str) -> pb.Model:
        return pb.Model(
            name=name,
            sha256=self.model.sha256,
            observation=[_describe_field(field.name, field) for field in self.spec.observation],
            action=_describe_field("action", self.spec.action),
            mask_size=self.spec.mask_size,
            belief_size=self.spec.code_size,
            spec_json=self.spec.model_dump_json(),
        )

    def blank_records(self, seed: int, lanes: int) -> bytearray:
        data = bytearray(lanes * self.record.itemsize)
        records = np.frombuffer(data, self.record)
        records["key"] = lane_keys(seed, lanes)
        records["action"] = lowest(self.spec.action, 1)
        return data

    def expected_seconds(self, steps: list[Step]) -> float:
        """How long `run` would take at the pace of the last batch. Infinite before the first."""
        return sum([step.count for step in steps]) * self._lane_seconds

    def run(self, steps: list[Step]) -> None:
        """Give each step its reply and next records, or its error. No session changes."""
        try:
            self._run_together(steps)
        except ServingError as error:
            if len(steps) == 1:
                steps[0].error = error.with_traceback(None)
            else:
                # Halving finds the bad steps, and keeps the good ones in batches.
                self.run(steps[: len(steps) // 2])
                self.run(steps[len(steps) // 2 :])

    def _run_together(self, steps: list[Step]) -> None:
        started = time.perf_counter()
        data = bytearray().join([step.records for step in steps])
        records = np.frombuffer(data, self.record)
        memory, action, taken = records["memory"], records["action"], records["steps"]
        feeds = self._checked_inputs(steps)
        feeds["memory"] = memory
        feeds["previous_action"] = action
        feeds["first"] = first = np.logical_not(taken)
        feeds["noise"] = noise = self._noise(records["key"], taken)

        outputs = _OUTPUTS
        start = 0
        for step in steps:
            end = start + step.count
            if step.first:
                first[start:end] |= np.frombuffer(step.first, bool)
            if step.executed:
                going_on = ~first[start:end]
                executed = self.formats.action.array(step.executed)[going_on]
                self.formats.action.check(executed)
                action[start:end][going_on] = executed
            if step.most_likely:
                noise[start:end, : self.spec.action_noise_size] = 0
            if step.with_belief:
                outputs = _OUTPUTS_WITH_BELIEF
            start = end

        results = self._infer(outputs, feeds, len(records))
        action[...], memory[...] = results[:2]
        taken += _ONE
        self._hand_out(steps, data, results)
        self._lane_seconds = (time.perf_counter() - started) / len(records)

    def _checked_inputs(self, steps: list[Step]) -> dict[str, np.ndarray]:
        feeds = {}
        for index, format in enumerate(self.formats.observation):
            rows = format.array(b"".join([step.observation[index] for step in steps]))
            if format.needs_check:
                format.check(rows)
            feeds[format.name] = rows
        if self.formats.mask:
            feeds["mask"] = mask = self.formats.mask.array(b"".join([step.mask for step in steps]))
            self.formats.mask.check(mask)
            if not all_true(np.logical_or.reduceat(mask, self._mask_starts, axis=1)):
                raise InvalidRequest("the mask allows no action: each element needs a choice")
        return feeds

    def _infer(
        self, outputs: list[str], feeds: dict[str, np.ndarray], lanes: int
    ) -> list[np.ndarray]:
        if lanes > MAX_RUN_LANES:
            parts = []
            for start in range(0, lanes, MAX_RUN_LANES):
                part = {name: rows[start : start + MAX_RUN_LANES] for name, rows in feeds.items()}
                parts.append(self._infer(outputs, part, len(part["first"])))
            return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
        try:
            results = self.model.compute(outputs, feeds)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            kind = InvalidRequest if "INVALID_ARGUMENT" in str(error) else ServingError
            raise kind(f"the model failed on this step: {brief(error)}") from None
        # One NaN in memory would spoil every later action of the episode.
        for result in results:
            if result.dtype.kind == "f" and not all_finite(result):
                raise InvalidRequest("the model overflowed: an input is far outside its range")
        return results

    def _hand_out(self, steps: list[Step], records: bytearray, results: list[np.ndarray]) -> None:
        actions = results[0].tobytes()
        action_size, record_size = self.formats.action.row_bytes, self.record.itemsize
        start = 0
        for step in steps:
            end = start + step.count
            reply = pb.StepReply()
            reply.step = step.number
            if step.as_values:
                _fill(reply.action, results[0][start:end], as_values=True)
            else:
                reply.action.data = actions[start * action_size : end * action_size]
            if step.with_belief:
                _fill(reply.belief_mean, results[2][start:end], step.as_values)
                _fill(reply.belief_spread, results[3][start:end], step.as_values)
            step.reply = reply.SerializeToString()
            step.records = records[start * record_size : end * record_size]
            start = end


def _fill(tensor: pb.Tensor, rows: np.ndarray, as_values: bool) -> None:
    if as_values:
        tensor.values.extend(rows.astype(float).ravel().tolist())
    else:
        tensor.data = rows.tobytes()


def _describe_field(name: str, field: Field) -> pb.Field:
    return pb.Field(name=name, **field.model_dump(exclude={"path"}))
