"""Runs the steps of many sessions through one model, as one batch.

Python's cost is per message and NumPy's per call, so steps stay as bytes until the batch is
joined, and values are checked once for the whole batch.
"""

import numpy as np

from believer.deploy.errors import InvalidRequest, ServingError
from believer.deploy.model.noise import Noise, lane_keys
from believer.deploy.model.runtime import Model, brief, lowest
from believer.deploy.session.snapshot import Bytes, Header, damaged
from believer.deploy.session.step import Records, Step
from believer.deploy.session.tensors import Formats, all_finite, all_true
from believer.spec import Field
from believer.v1 import agent_pb2 as pb

MAX_RUN_LANES = 512
# On a CPU, a run's inputs and activations should stay in its caches, and it should be brief.
_RUN_INPUT_BYTES = 2**19
_RUN_WEIGHT_BYTES = 2**28  # The model's size times the lanes: about the multiplications.
_OUTPUTS = ["action", "next_memory"]
_SESSION_BYTES = 768  # Python's objects for a session, or Redis's.
_REPLY_BYTES = 64  # Beside its tensors.
_ONE = np.array(1, np.uint64)


class Engine:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.spec = spec = model.spec
        self.formats = Formats(spec)
        # All that a lane carries from one step to the next. Stores and snapshots hold these.
        self.record = np.dtype(
            [
                ("key", np.uint64),
                ("steps", np.uint64),
                ("memory", np.float32, (spec.memory_size,)),
                ("action", spec.action.dtype, spec.action.shape),
            ],
            align=True,
        )
        self.record_bytes = self.record.itemsize
        input_bytes = self.record_bytes + sum(f.row_bytes for f in self.formats.observation)
        self.run_lanes = MAX_RUN_LANES  # The most that go through the model at once.
        if model.device == "cpu":
            fitting = min(_RUN_INPUT_BYTES // input_bytes, _RUN_WEIGHT_BYTES // model.size)
            self.run_lanes = min(max(fitting, 16) * model.threads, MAX_RUN_LANES)
        # The file, the weights as loaded and as packed for speed, and a run's activations.
        self.resident_bytes = 3 * model.size + 16 * self.run_lanes * input_bytes
        self.run_seconds = self.lane_seconds = 0.0  # See `measure_pace`.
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

    def measure_pace(self) -> None:
        one, full = self.model.seconds(1), self.model.seconds(self.run_lanes)
        self.run_seconds, self.lane_seconds = one, max(full - one, 0) / self.run_lanes

    def seconds(self, lanes: int) -> float:
        """About how long one run takes, once the pace is measured."""
        return self.run_seconds + lanes * self.lane_seconds

    def action_reply_bytes(self, lanes: int) -> int:
        """The most that a reply without extras takes, which is with each element a double."""
        return _REPLY_BYTES + 8 * lanes * self.formats.action.size

    def reply_bytes(self, step: Step) -> int:
        size = self.action_reply_bytes(step.count)
        for name in step.extras:
            format = self.formats.extras[name]
            size += step.count * (8 * format.size if step.as_values else format.row_bytes)
        return size

    def session_bytes(self, lanes: int, reply_bytes: int = 0) -> int:
        """What a store holds for a session whose last reply was this long."""
        reply_bytes = max(reply_bytes, self.action_reply_bytes(lanes))
        return _SESSION_BYTES + lanes * self.record_bytes + reply_bytes

    def rows(self, records: Records) -> np.ndarray:
        """A view of them, uint8 [lanes, bytes in a record]."""
        return np.frombuffer(records, np.uint8).reshape(-1, self.record_bytes)

    def blank_records(self, seed: int, lanes: range) -> np.ndarray:
        records = np.zeros(len(lanes), self.record)
        records["key"] = lane_keys(seed, len(lanes), lanes.start)
        records["action"] = lowest(self.spec.action, 1)
        return records.view(np.uint8)

    def check_header(self, header: Header) -> None:
        """Refuse another model's snapshot."""
        if header.model != self.model.sha256:
            raise InvalidRequest(
                f"the snapshot is of another model ({header.model[:12]}, and this is "
                f"{self.model.sha256[:12]}): restore it on the model file that it came from"
            )
        if header.record_bytes != self.record_bytes:
            raise damaged()

    def check_records(self, data: Bytes) -> None:
        """Refuse a snapshot's records if no steps of this model could have left them."""
        records = np.frombuffer(data, self.record)
        try:
            self.formats.action.check(records["action"])
        except InvalidRequest:
            raise damaged() from None
        if not all_finite(records["memory"]):
            raise damaged()

    def run(self, steps: list[Step]) -> None:
        """Give each step its results and next records, or its error. No session changes.

        The steps may have `run_lanes` lanes in all.
        """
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
        data = bytearray().join([step.records for step in steps])  # type: ignore[misc]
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
            if step.extras:
                outputs = outputs + [name for name in step.extras if name not in outputs]
            start = end

        results = self._infer(outputs, feeds)
        action[...], memory[...] = results[:2]
        taken += _ONE

        size, start = self.record_bytes, 0
        for step in steps:
            end = start + step.count
            step.records = data[start * size : end * size]
            step.results = [results[0][start:end]]
            for name in step.extras:
                step.results.append(results[outputs.index(name)][start:end])
            start = end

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

    def _infer(self, outputs: list[str], feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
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


class Parts:
    """A step that is wider than one run. Its parts may run in any order, and in any threads.

    When all have run, the step has its results and next records, or its error.
    """

    def __init__(self, engine: Engine, step: Step) -> None:
        self._engine, self._step = engine, step
        self.lanes = -(-step.count // -(-step.count // engine.run_lanes))  # In each: about equal.
        self._rows = engine.rows(step.records)
        step.records = self._advanced = np.empty_like(self._rows)
        formats = [engine.formats.action, *(engine.formats.extras[name] for name in step.extras)]
        step.results = [np.empty((step.count, *one.shape), one.dtype) for one in formats]

    def run(self, start: int) -> None:
        """The part that begins at this lane."""
        step, lanes = self._step, slice(start, start + self.lanes)
        if step.error:
            return
        part = step.part(lanes.start, lanes.stop)
        part.records = self._rows[lanes]
        self._engine.run([part])
        if part.error:
            step.error = part.error
            return
        self._advanced[lanes] = self._engine.rows(part.records)
        for whole, rows in zip(step.results, part.results, strict=True):
            whole[lanes] = rows


def _describe_field(name: str, field: Field) -> pb.Field:
    return pb.Field(name=name, **field.model_dump(exclude={"path"}))
