"""Begins sessions, blank or from a snapshot, and gives snapshots of them.

Each goes a block of lanes at a time, so it neither holds steps up nor copies a whole session.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from believer.deploy.errors import OutOfOrder, Overloaded, ServingError
from believer.deploy.server.config import Limits
from believer.deploy.server.lone_steps import LoneSteps
from believer.deploy.server.runner import BRIEF_BYTES
from believer.deploy.server.store import Store
from believer.deploy.session.engine import Engine
from believer.deploy.session.snapshot import HEADER_BYTES, PART_BYTES, Header, damaged
from believer.deploy.session.state import SessionHead, seed_of
from believer.v1 import agent_pb2 as pb


class Upload:
    """The bytes of a snapshot as they arrive. `more` gives the next ones, or None at the end."""

    def __init__(self, first: bytes, more: Callable[[], Awaitable[bytes | None]]) -> None:
        self._held = memoryview(first)
        self._more = more

    async def take(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        taken = bytearray()
        while True:
            missing = size - len(taken)
            taken += self._held[:missing]
            self._held = self._held[missing:]
            if len(taken) == size or (more := await self._more()) is None:
                return bytes(taken)
            self._held = memoryview(more)


class Opener:
    def __init__(self, store: Store, alone: LoneSteps, limits: Limits) -> None:
        self._store = store
        self._alone = alone
        self._limits = limits
        self._turn = asyncio.Lock()

    async def begin(self, engine: Engine, request: pb.OpenRequest) -> SessionHead:
        seed = seed_of(request)

        def fill(lanes: range) -> Awaitable[None]:
            records = engine.blank_records(seed, lanes).tobytes()
            return self._store.fill(session, lanes.start * engine.record_bytes, records)

        async with self._adding(engine, request.lanes or 1, request.most_likely) as session:
            blocks = _blocks(session, BRIEF_BYTES)
            if len(blocks) == 1:
                await fill(blocks[0])
                return session
            for lanes in blocks:
                async with self._turn:  # However many open, one block to a turn of the loop.
                    await fill(lanes)
                    await asyncio.sleep(0)
            return session

    async def restore(self, engine: Engine, upload: Upload) -> tuple[SessionHead, tuple[int, ...]]:
        """The session, and its restarts."""
        header = Header.read(data := await upload.take(HEADER_BYTES))
        engine.check_header(header)
        checksum = hashlib.sha256(data)
        async with self._adding(engine, header.lanes, header.most_likely) as session:
            for lanes in _blocks(session, PART_BYTES):
                records = await upload.take(size := len(lanes) * engine.record_bytes)
                if len(records) < size:
                    raise damaged()
                engine.check_records(records)
                checksum.update(records)
                await self._store.fill(session, lanes.start * engine.record_bytes, records)
                await asyncio.sleep(0)
            return session, header.read_tail(await upload.take(header.max_tail_bytes + 1), checksum)

    async def save(self, id: str) -> AsyncIterator[bytes]:
        await self._alone.settled(id)
        session = await self._store.fetch_one(id)
        number, header = session.number, session.header()
        checksum = hashlib.sha256(header.pack())
        yield header.pack()
        size = header.lanes * header.record_bytes
        for start in range(0, size, PART_BYTES):
            await self._alone.settled(id)
            records = await self._store.read(session, start, min(PART_BYTES, size - start))
            if records is None or session.number != number:
                raise OutOfOrder("the session took a step during its snapshot")
            checksum.update(records)
            yield records
        yield checksum.digest()

    @asynccontextmanager
    async def _adding(
        self, engine: Engine, lanes: int, most_likely: bool
    ) -> AsyncIterator[SessionHead]:
        """A session to fill. If that fails, it is freed, since no client has its id."""
        if lanes > (limit := self._limits.max_session_lanes):
            raise Overloaded(f"a session has at most {limit} lanes, got {lanes}")
        session = await self._store.add(engine, lanes, most_likely)
        try:
            yield session
        except BaseException:
            with suppress(ServingError):  # It expires, then.
                await self._store.remove(session.id)
            raise


def _blocks(session: SessionHead, size: int) -> list[range]:
    """Its lanes, in ranges whose records take about `size` bytes."""
    count, lanes = max(size // session.engine.record_bytes, 1), range(session.lanes)
    return [lanes[start : start + count] for start in lanes[::count]]
