"""A model as sessions use it: what a lane holds, what that costs, and running steps in batches."""

import numpy as np

from believer.deploy.errors import InvalidRequest, ServingError
from believer.deploy.model.noise import Noise, lane_keys
from believer.deploy.model.runtime import Model, lowest
from believer.deploy.session.run import Run, Watcher
from believer.deploy.session.snapshot import Bytes, Header, damaged
from believer.deploy.session.step import Records, Step
from believer.deploy.session.tensors import Formats, all_finite
from believer.spec import Field, StatePart
from believer.v1 import agent_pb2 as pb

MAX_RUN_LANES = 512
# On a CPU, a run's inputs and activations should stay in its caches, and it should be brief.
_RUN_INPUT_BYTES = 2**19
_RUN_WEIGHT_BYTES = 2**28  # The model's size times the lanes: about the multiplications.
_SESSION_BYTES = 768  # Python's objects for a session, or Redis's.
_REPLY_BYTES = 64  # Beside its tensors.
_TENSOR_BYTES = 12  # Beside its elements.


class Engine:
    def __init__(self, model: Model, watcher: Watcher | None = None) -> None:
        """A `watcher` is shown the surprise of every step, whether or not that asked for it."""
        self.model = model
        self._watcher = watcher if model.spec.surprise_memory_size else None
        self._usual = usual = model if self._watcher else model.acting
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
        if usual.device == "cpu":
            fitting = min(_RUN_INPUT_BYTES // input_bytes, _RUN_WEIGHT_BYTES // usual.size)
            self.run_lanes = min(max(fitting, 16) * model.threads, MAX_RUN_LANES)
        # The file, the weights as loaded and as packed for speed, and a run's activations.
        weights = sum(each.size for each in {model, model.acting})
        self.resident_bytes = 3 * weights + 16 * self.run_lanes * input_bytes
        self.run_seconds = self.lane_seconds = 0.0  # See `measure_pace`.
        self._noise = Noise(spec.noise_size)
        self._lone_runs: list[Run] = []  # Idle ones, of one lane.

    def describe(self, name: str) -> pb.Model:
        return pb.Model(
            name=name,
            sha256=self.model.sha256,
            observation=[_describe_field(field.name, field) for field in self.spec.observation],
            action=_describe_field("action", self.spec.action),
            mask_size=self.spec.mask_size,
            belief_size=self.spec.code_size,
            spec_json=self.spec.model_dump_json(),
            state=[output for part in self.spec.state for output in _describe_outputs(part)],
            has_surprise=bool(self.spec.surprise_memory_size),
        )

    def measure_pace(self) -> None:
        one, full = self._usual.seconds(1), self._usual.seconds(self.run_lanes)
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
            size += _TENSOR_BYTES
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
        lanes = steps[0].count if len(steps) == 1 else sum([step.count for step in steps])
        idle = self._lone_runs if lanes == 1 else []
        try:
            run = idle.pop()
        except IndexError:  # Other threads pop too, so a length check could go stale.
            run = Run(self.model, self.formats, self.record, self._noise, lanes, self._watcher)
        run.take(steps)
        idle.append(run)


class Parts:
    """A step that is wider than one run. Its parts may run in any order, and in any threads.

    When all have run, the step has its results and next records, or its error.
    """

    def __init__(self, engine: Engine, step: Step) -> None:
        self._engine, self._step = engine, step
        self.lanes = -(-step.count // -(-step.count // engine.run_lanes))  # In each: about equal.
        self._rows = engine.rows(step.records)
        self._advanced = np.empty_like(self._rows)
        step.records = self._advanced.ravel()
        formats = [engine.formats.action, *(engine.formats.extras[name] for name in step.extras)]
        step.results = [np.empty((step.count, *one.shape), one.dtype) for one in formats]

    def run(self, start: int) -> None:
        """The part that begins at this lane."""
        step, lanes = self._step, slice(start, start + self.lanes)
        if step.error:
            return
        part = step.part(lanes.start, lanes.stop)
        part.records = self._rows[lanes].ravel()
        self._engine.run([part])
        if part.error:
            step.error = part.error
            return
        self._advanced[lanes] = self._engine.rows(part.records)
        for whole, rows in zip(step.results, part.results, strict=True):
            whole[lanes] = rows


def _describe_field(name: str, field: Field) -> pb.Field:
    return pb.Field(name=name, **field.model_dump(exclude={"path", "parts"}))


def _describe_outputs(part: StatePart) -> list[pb.StateOutput]:
    return [
        pb.StateOutput(
            name=name,
            dtype=part.precision,
            shape=shape,
            values=part.values if name.endswith("probabilities") else (),
        )
        for name, shape in part.outputs().items()
    ]
