"""The rules of a session: what it holds, and which steps it accepts.

Nothing changes until `apply`, so a step can be refused, or lose a race, at any point before.
"""

from __future__ import annotations

import hashlib
import secrets
import struct

import numpy as np

from believer.deploy.errors import InvalidRequest, OutOfOrder, ServingError, StepConflict
from believer.deploy.session.engine import Engine
from believer.deploy.session.step import Step
from believer.v1 import agent_pb2 as pb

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
            step = Step(request, digest, self.engine.formats, self.lanes, self.most_likely)
            if step.lanes is None:
                step.records = self.records
            else:
                step.records = self._rows(self.records)[step.lanes].tobytes()
            return step
        if number == 0:
            raise InvalidRequest("the step has no number: steps count from 1")
        if number != self.number:
            raise OutOfOrder(f"got step {number}, but the session's next is {self.number + 1}")
        if digest != self.digest:
            raise StepConflict(f"step {number} was already taken, with other contents")
        return self.reply

    def apply(self, step: Step) -> bool:
        """Advance, unless another step with this number got there first."""
        if self.number + 1 != step.number:
            return False
        if step.lanes is None:
            self.records[:] = step.records
        else:
            self._rows(self.records)[step.lanes] = self._rows(step.records)
        self.number, self.digest, self.reply = step.number, step.digest, step.reply
        return True

    def _rows(self, records: bytes | bytearray) -> np.ndarray:
        return np.frombuffer(records, np.uint8).reshape(-1, self.engine.record.itemsize)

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
