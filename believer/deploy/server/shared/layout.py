"""How a session lies in Redis: a header, its lanes' records, and its last reply, end to end.

`sessions.lua` says how that range is paged, what spans and patches are, and upgrades format 1.
"""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from itertools import pairwise, starmap
from typing import Self

import numpy as np

from believer.deploy.errors import ServingError
from believer.deploy.server.runner import BRIEF_BYTES
from believer.deploy.session.engine import MAX_RUN_LANES, Engine
from believer.deploy.session.state import SessionHead
from believer.deploy.session.step import Step

FORMAT = 2
SESSION_PREFIX = "believer:session:"
# Format, step number and request digest: the part that is compared before a read or a write.
_VERSION = struct.Struct("<HQ32s")
# Then the model's hash, the most-likely flag, and the lengths of the reply and of the records.
_DETAILS = struct.Struct("<32s?IQ")
HEADER_BYTES = _VERSION.size + _DETAILS.size
_SPAN, _COUNT = struct.Struct("<QI"), struct.Struct("<I")
# The most that one script moves for a session. Any step of a batch fits, with header and reply.
_GROUP_BYTES, _GROUP_SPANS = BRIEF_BYTES + 1024, MAX_RUN_LANES + 2

Span = tuple[int, int]  # An offset and a length.


class StoredSession(SessionHead):
    """A session as it was when it was fetched. `start` holds its first bytes."""

    __slots__ = ("key", "start")

    def __init__(self, id: str, engine: Engine, lanes: int, most_likely: bool) -> None:
        super().__init__(id, engine, lanes, most_likely)
        self.key = key_of(id)
        self.start = b""

    @classmethod
    def read(cls, id: str, start: bytes, engine: Engine) -> Self:
        _, most_likely, reply_bytes, size = _DETAILS.unpack_from(start, _VERSION.size)
        if not size or size % engine.record_bytes:
            raise damaged()
        session = cls(id, engine, size // engine.record_bytes, most_likely)
        _, session.number, session.digest = _VERSION.unpack_from(start)
        session.start, session.reply_bytes = start, reply_bytes
        return session

    @property
    def reply_offset(self) -> int:
        return HEADER_BYTES + self.lanes * self.engine.record_bytes

    def version(self) -> bytes:
        return _VERSION.pack(FORMAT, self.number, self.digest)

    def header_after(self, number: int, digest: bytes, reply_bytes: int) -> bytes:
        model, size = bytes.fromhex(self.engine.model.sha256), self.reply_offset - HEADER_BYTES
        details = _DETAILS.pack(model, self.most_likely, reply_bytes, size)
        return _VERSION.pack(FORMAT, number, digest) + details

    def spans(self, step: Step) -> Iterator[Span]:
        """Where the step's records lie, in its own order."""
        size, lanes = self.engine.record_bytes, step.lanes
        if lanes is None:
            yield HEADER_BYTES, self.lanes * size
            return
        breaks = np.flatnonzero(lanes[1:] != lanes[:-1] + 1) + 1
        for start, end in pairwise([0, *breaks.tolist(), len(lanes)]):
            yield HEADER_BYTES + lanes.item(start) * size, (end - start) * size


def pinned_model(start: bytes) -> str:
    """The hash of the model of the session that begins with these bytes."""
    if len(start) < HEADER_BYTES:
        raise damaged()
    if (found := _VERSION.unpack_from(start)[0]) > FORMAT:
        raise ServingError(
            f"the session is stored in format {found}, and this replica reads up to {FORMAT}"
        )
    if found != FORMAT:
        raise damaged()
    return _DETAILS.unpack_from(start, _VERSION.size)[0].hex()


def key_of(id: str) -> str:
    # An id is a secret, and keys show in Redis's slow log and its monitoring tools.
    return SESSION_PREFIX + hashlib.sha256(id.encode()).hexdigest()[:32]


def grouped(spans: Iterable[Span]) -> Iterator[tuple[list[Span], int]]:
    """The spans in groups that one script may take, each with its length. Long ones are cut."""
    group: list[Span] = []
    total = 0
    for offset, length in spans:
        while length:
            if total == _GROUP_BYTES or len(group) == _GROUP_SPANS:
                yield group, total
                group, total = [], 0
            size = min(length, _GROUP_BYTES - total)
            group.append((offset, size))
            offset, length, total = offset + size, length - size, total + size
    yield group, total


def fits_one_script(step: Step, size: int) -> bool:
    return size <= _GROUP_BYTES and (step.lanes is None or step.count + 2 <= _GROUP_SPANS)


def pack_spans(spans: Iterable[Span]) -> bytes:
    return b"".join(starmap(_SPAN.pack, spans))


def patch(spans: list[Span], *data: bytes | memoryview) -> bytes:
    return b"".join([_COUNT.pack(len(spans)), pack_spans(spans), *data])


def damaged() -> ServingError:
    return ServingError("the stored session is damaged")
