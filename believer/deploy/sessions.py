"""The rules of a session: what it holds, and which steps it accepts.

Nothing changes until `Step.apply`, so a step can be refused, or lose a race, at any point before.
"""

from __future__ import annotations

import hashlib
import secrets
import struct
from typing import TYPE_CHECKING

import numpy as np

from believer.deploy.errors import InvalidRequest, OutOfOrder, ServingError, StepConflict
from believer.v1 import agent_pb2 as pb

if TYPE_CHECKING:
    from believer.deploy.engine import Engine

STORED_FORMAT = 1
# Format, step number and request digest: the part that a store compares before it writes.
_VERSION = struct.Struct("<HQ32s")
# Then the model's hash, the most-likely flag and the length of the reply, before the two blobs.
_DETAILS = struct.Struct("<32s?I")


class SessionState:
    """A session's lanes, and its last step's number, request digest and reply."""

    __slots__ = ("digest", "engine", "id", "lanes", "most_likely", "number", "records", "reply")

    def __init__(self, id: str, engine: Engine, records: bytearray, most_likely: bool) -> None:
        self.id = id
        self.engine = engine  # Holding it pins the model, whatever is loaded later.
        self.records = records  # One `engine.record` for each lane.
        self.lanes = len(records) // engine.record.itemsize
        self.most_likely = most_likely
        self.number = 0
        self.digest = b""
        self.reply = b""

    @classmethod
    def begin(cls, engine: Engine, request: pb.OpenRequest) -> SessionState:
        seed = request.seed if request.HasField("seed") else secrets.randbits(64)
        records = engine.blank_records(seed, request.lanes or 1)
        return cls(secrets.token_hex(16), engine, records, request.most_likely)

    def consider(self, request: pb.StepRequest) -> Step | bytes:
        """The step that `request` asks for, or the stored reply if it repeats the last one."""
        number = request.step
        digest = hashlib.sha256(request.SerializeToString()).digest()
        if number == self.number + 1:
            return Step(self, request, digest)
        if number == 0:
            raise InvalidRequest("the step has no number: steps count from 1")
        if number != self.number:
            raise OutOfOrder(f"got step {number}, but the session's next is {self.number + 1}")
        if digest != self.digest:
            raise StepConflict(f"step {number} was already taken, with other contents")
        return self.reply

    def version(self) -> bytes:
        """The start of `dump()`, which differs after every step."""
        return _VERSION.pack(STORED_FORMAT, self.number, self.digest)

    def dump(self) -> bytes:
        model = bytes.fromhex(self.engine.model.sha256)
        details = _DETAILS.pack(model, self.most_likely, len(self.reply))
        return b"".join([self.version(), details, self.reply, self.records])

    @staticmethod
    def pinned_model(dump: bytes) -> str:
        """The hash of the model that `restore` needs."""
        if len(dump) < _VERSION.size + _DETAILS.size:
            raise ServingError("the stored session is damaged")
        if (found := _VERSION.unpack_from(dump)[0]) != STORED_FORMAT:
            raise ServingError(
                f"the session is stored in format {found}, and this replica reads {STORED_FORMAT}"
            )
        return _DETAILS.unpack_from(dump, _VERSION.size)[0].hex()

    @classmethod
    def restore(cls, id: str, dump: bytes, engine: Engine) -> SessionState:
        _, most_likely, reply_size = _DETAILS.unpack_from(dump, _VERSION.size)
        rest = memoryview(dump)[_VERSION.size + _DETAILS.size :]
        records = bytearray(rest[reply_size:])
        if not records or len(records) % engine.record.itemsize:
            raise ServingError("the stored session is damaged")
        session = cls(id, engine, records, most_likely)
        _, session.number, session.digest = _VERSION.unpack_from(dump)
        session.reply = bytes(rest[:reply_size])
        return session


class Step:
    """A session's next step, with its sizes checked. The engine checks its values.

    The engine replaces `records`, those of the step's lanes, with their next values, and sets
    either `reply` or `error`.
    """

    __slots__ = (
        "as_values",
        "count",
        "digest",
        "error",
        "executed",
        "first",
        "lanes",
        "mask",
        "number",
        "observation",
        "records",
        "reply",
        "session",
        "with_belief",
    )

    def __init__(self, session: SessionState, request: pb.StepRequest, digest: bytes) -> None:
        formats = session.engine.formats
        self.session = session
        self.number = session.number + 1
        self.digest = digest
        self.reply = b""
        self.error: ServingError | None = None

        self.lanes: np.ndarray | None = None
        self.records: bytes | bytearray = session.records
        self.count = count = session.lanes
        if request.lanes:
            self.lanes = _checked_lanes(request, session.lanes)
            self.records = self._rows(session.records)[self.lanes].tobytes()
            self.count = count = len(self.lanes)

        tensors = request.observation
        if len(tensors) != len(formats.observation):
            names = ", ".join(format.name for format in formats.observation)
            raise InvalidRequest(f"got {len(tensors)} observation tensors, expected: {names}")
        self.observation = [
            format.unpack(tensors[index], count) for index, format in enumerate(formats.observation)
        ]
        self.as_values = bool(tensors[0].values)

        self.first = bytes(request.first) if request.first else b""
        if self.first and len(self.first) != count:
            raise InvalidRequest(f"first has {len(self.first)} entries for {count} lanes")

        has_executed = request.HasField("executed")
        self.executed = formats.action.unpack(request.executed, count) if has_executed else b""

        if request.HasField("mask") != (formats.mask is not None):
            raise InvalidRequest(
                "this model was trained with action masks: give a mask with each step"
                if formats.mask
                else "this model was trained without action masks, and takes none"
            )
        self.mask = formats.mask.unpack(request.mask, count) if formats.mask else b""

        self.with_belief = request.with_belief
        if self.with_belief and not formats.belief.row_bytes:
            raise InvalidRequest("this model has no belief to return")

    def apply(self) -> bool:
        """Advance the session, unless another step with this number got there first."""
        session = self.session
        if session.number + 1 != self.number:
            return False
        if self.lanes is None:
            session.records[:] = self.records
        else:
            self._rows(session.records)[self.lanes] = self._rows(self.records)
        session.number, session.digest, session.reply = self.number, self.digest, self.reply
        return True

    def _rows(self, records: bytes | bytearray) -> np.ndarray:
        return np.frombuffer(records, np.uint8).reshape(-1, self.session.engine.record.itemsize)


def _checked_lanes(request: pb.StepRequest, available: int) -> np.ndarray:
    if len(request.lanes) > available:
        raise InvalidRequest(f"the step names {len(request.lanes)} lanes of {available}")
    lanes = list(request.lanes)
    if max(lanes) >= available:
        raise InvalidRequest(f"there is no lane {max(lanes)}: the session has 0 to {available - 1}")
    if len(set(lanes)) != len(lanes):
        raise InvalidRequest("the step names a lane twice")
    return np.array(lanes)


def refusal(error: ServingError, step: int = 0) -> pb.StepReply:
    return pb.StepReply(step=step, error=pb.Error(code=error.code.value[0], message=str(error)))
