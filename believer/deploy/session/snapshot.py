"""A session as bytes that its user keeps, to go on from later or elsewhere.

    header     see `Header`
    records    one `Engine.record` for each lane
    restarts   uint32 for each lane that was reset and has not stepped since
    checksum   the SHA-256 of all the above

A client needs no model to read or add the restarts, which only it knows of.
"""

import hashlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from believer.deploy.errors import InvalidRequest

FORMAT = 1
PART_BYTES = 60_000  # A snapshot crosses the network in parts, so no message limit bounds it.
_MAGIC = b"BELIEVER"
_HEADER = struct.Struct("<8sH32s?xII")  # The magic and the format, and then `Header`.
HEADER_BYTES = _HEADER.size
_CHECKSUM_BYTES = 32
_LANE = np.dtype("<u4")

Bytes = bytes | bytearray | memoryview


class Header(NamedTuple):
    model: str  # Its SHA-256, in hex.
    most_likely: bool
    lanes: int
    record_bytes: int

    @classmethod
    def read(cls, data: Bytes) -> Self:
        if data[: len(_MAGIC)] != _MAGIC:
            raise InvalidRequest("these bytes are not a snapshot from `session.snapshot()`")
        if len(data) < HEADER_BYTES:
            raise damaged()
        _, format, model, most_likely, lanes, record_bytes = _HEADER.unpack_from(data)
        if format != FORMAT:
            raise InvalidRequest(
                f"the snapshot has format {format}, and this believer reads {FORMAT}: "
                "upgrade believer"
            )
        if not (lanes and record_bytes):
            raise damaged()
        return cls(model.hex(), most_likely, lanes, record_bytes)

    def pack(self) -> bytes:
        return _HEADER.pack(_MAGIC, FORMAT, bytes.fromhex(self.model), *self[1:])

    @property
    def max_tail_bytes(self) -> int:
        return self.lanes * _LANE.itemsize + _CHECKSUM_BYTES

    def read_tail(self, tail: Bytes, checksum: Any) -> tuple[int, ...]:
        """The restarts, from all that follows the records. `checksum` has seen all before."""
        listed = tail[:-_CHECKSUM_BYTES]
        checksum.update(listed)
        if len(tail) > self.max_tail_bytes or len(listed) % _LANE.itemsize:
            raise damaged()
        restarts = np.frombuffer(listed, _LANE)
        if checksum.digest() != tail[-_CHECKSUM_BYTES:] or (restarts >= self.lanes).any():
            raise damaged()
        return tuple(restarts.tolist())


@dataclass(frozen=True)
class Snapshot:
    header: Header
    records: memoryview
    restarts: tuple[int, ...] = ()

    @classmethod
    def read(cls, data: Bytes) -> Self:
        """The result's records are a view of `data`."""
        if not isinstance(data, Bytes):
            raise InvalidRequest(f"a snapshot is bytes, got {type(data).__name__}")
        view, header = memoryview(data), Header.read(data)
        end = HEADER_BYTES + header.lanes * header.record_bytes
        restarts = header.read_tail(view[end:], hashlib.sha256(view[:end]))
        return cls(header, view[HEADER_BYTES:end], restarts)

    def parts(self, size: int = PART_BYTES) -> Iterator[bytes]:
        """The bytes that `read` takes, at most `size` at a time."""
        checksum = hashlib.sha256()
        for section in self.header.pack(), self.records, np.array(self.restarts, _LANE).tobytes():
            for start in range(0, len(section), size):
                checksum.update(part := bytes(section[start : start + size]))
                yield part
        yield checksum.digest()


def damaged() -> InvalidRequest:
    return InvalidRequest("the snapshot is damaged or cut short")
