"""What a session holds between steps, and which step it accepts next.

Nothing changes until `apply`, so a step can be refused, or lose a race, at any point before.
"""

import secrets
from typing import Any

from believer.deploy.errors import OutOfOrder, StepConflict
from believer.deploy.session.engine import Engine
from believer.deploy.session.snapshot import Header
from believer.deploy.session.step import Records, Step
from believer.v1 import agent_pb2 as pb


def new_id() -> str:
    return secrets.token_hex(16)


def seed_of(request: pb.OpenRequest) -> int:
    return request.seed if request.HasField("seed") else secrets.randbits(64)


class SessionHead:
    """A session without its lanes: what never changes, and its last step's number and digest."""

    __slots__ = ("digest", "engine", "id", "lanes", "most_likely", "number", "reply_bytes")

    def __init__(self, id: str, engine: Engine, lanes: int, most_likely: bool) -> None:
        self.id = id
        self.engine = engine  # Holding it pins the model, whatever is loaded later.
        self.lanes = lanes
        self.most_likely = most_likely
        self.number = 0
        self.digest = b""
        self.reply_bytes = 0

    def header(self) -> Header:
        engine = self.engine
        return Header(engine.model.sha256, self.most_likely, self.lanes, engine.record_bytes)

    def repeats(self, step: Step) -> bool:
        """True for the last step again and False for the next one. Any other is an error."""
        if step.number == self.number + 1:
            return False
        if step.number != self.number:
            raise OutOfOrder(f"got step {step.number}, but the session's next is {self.number + 1}")
        if step.digest != self.digest:
            raise StepConflict(f"step {step.number} was already taken, with other contents")
        return True


class SessionState(SessionHead):
    """A whole session in this process: one `engine.record` for each lane, and its last reply."""

    __slots__ = ("records", "reply")

    def __init__(self, engine: Engine, records: Records, most_likely: bool) -> None:
        super().__init__(new_id(), engine, len(engine.rows(records)), most_likely)
        self.records = records
        self.reply: Any = None

    def lend(self, step: Step) -> None:
        """Give the step what the engine needs of this session."""
        step.most_likely = self.most_likely
        if step.lanes is None:
            step.records = self.records
        else:
            step.records = self.engine.rows(self.records).take(step.lanes, 0).ravel()

    def apply(self, step: Step, reply: Any) -> None:
        # With no call among the assignments, Ctrl-C comes either before them all or after.
        done = step.records, step.number, step.digest, reply
        if step.lanes is None:
            self.records, self.number, self.digest, self.reply = done
        else:
            rows, advanced = self.engine.rows(self.records), self.engine.rows(step.records)
            rows[step.lanes], self.number, self.digest, self.reply = advanced, *done[1:]
