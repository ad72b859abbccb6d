"""Where sessions live between steps, and the default: this process's memory."""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from believer.deploy.errors import ServingError, unknown_session
from believer.deploy.server.catalog import Catalog
from believer.deploy.server.config import Limits, Usage
from believer.deploy.server.runner import BRIEF_BYTES
from believer.deploy.session.engine import Engine
from believer.deploy.session.state import SessionHead, SessionState
from believer.deploy.session.step import Step, flat

# A step's error when its session is no longer as it was fetched. It must be looked at afresh.
STALE = ServingError("the session has changed")
Steps = Sequence[tuple[Any, Step]]  # Each with the session that this store gave for it.
_SWEPT_AT_ONCE = 4096


class Store(Protocol):
    """Its work on a step grows with the step's lanes, and never holds others up for long."""

    shared: bool  # Whether sessions outlive this process.

    async def add(self, engine: Engine, lanes: int, most_likely: bool) -> SessionHead:
        """Make room for a new session, or raise `Overloaded`. No live session is evicted."""

    async def fill(self, session: Any, start: int, records: bytes) -> None:
        """Give a new session its records from byte `start` on, in order and a few at a time."""

    async def read(self, session: Any, start: int, size: int) -> bytes | None:
        """Some bytes of its records. None if the store knows that it has stepped meanwhile."""

    async def fetch(self, ids: Sequence[str]) -> Sequence[SessionHead | ServingError | None]:
        """Each session, or why it cannot be had, or None if getting it would take long."""

    async def fetch_one(self, id: str) -> SessionHead:
        """A session, however long that takes."""

    async def last_reply(self, session: Any) -> bytes | None:
        """None if it has stepped meanwhile."""

    async def lend(self, steps: Steps, alone: bool = False) -> None:
        """Give each step its lanes' records, or an error. A step `alone` gives way to others."""

    async def commit(self, steps: Steps, alone: bool = False) -> None:
        """Store each step's records and reply together, or give it an error and store nothing."""

    async def remove(self, id: str) -> bool:
        """Forget a session. False if it was not live."""

    async def sweep(self) -> Usage:
        """Forget expired sessions, and count what remains. Raises if nothing could be stored."""

    async def close(self) -> None: ...


class MemoryStore:
    """It relies on its caller to take one step of a session at a time."""

    shared = False

    def __init__(self, limits: Limits, catalog: Catalog) -> None:
        self._limits = limits
        self._catalog = catalog
        # Each session with its expiry time, soonest first.
        self._sessions: OrderedDict[str, tuple[SessionState, float]] = OrderedDict()
        self._lanes = self._bytes = 0
        self._pins: Counter[Engine] = Counter()

    async def add(self, engine: Engine, lanes: int, most_likely: bool) -> SessionHead:
        size = engine.session_bytes(lanes)
        self._limits.check_room(await self.sweep(), lanes, size)
        if engine not in self._pins and len(self._replaced()) >= self._limits.max_stored_models:
            raise self._limits.too_many_models()
        records = np.empty(lanes * engine.record_bytes, np.uint8)
        session = SessionState(engine, records, most_likely)
        self._sessions[session.id] = session, time.monotonic() + self._limits.idle_seconds
        self._lanes += lanes
        self._bytes += size
        self._pins[engine] += 1
        return session

    async def fill(self, session: SessionState, start: int, records: bytes) -> None:
        flat(session.records)[start : start + len(records)] = records

    async def read(self, session: SessionState, start: int, size: int) -> bytes | None:
        return bytes(flat(session.records)[start : start + size])

    async def fetch(self, ids: Sequence[str]) -> list[SessionState | ServingError]:
        now = time.monotonic()
        found = map(self._sessions.get, ids)
        return [entry[0] if entry and entry[1] > now else unknown_session() for entry in found]

    async def fetch_one(self, id: str) -> SessionHead:
        (session,) = await self.fetch([id])
        if isinstance(session, ServingError):
            raise session
        return session

    async def last_reply(self, session: SessionState) -> bytes | None:
        return session.reply

    async def lend(self, steps: Steps, alone: bool = False) -> None:
        for session, step in steps:
            if alone and _copies_much(session, step):
                await asyncio.to_thread(session.lend, step)
            else:
                session.lend(step)

    async def commit(self, steps: Steps, alone: bool = False) -> None:
        expiry = time.monotonic() + self._limits.idle_seconds
        for session, step in steps:
            if session.id not in self._sessions:
                step.error = unknown_session()
                continue
            size = len(step.reply)
            if size != session.reply_bytes and not self._make_room(session, size):
                step.error = self._limits.too_many_bytes(size)
                continue
            self._sessions[session.id] = session, expiry
            self._sessions.move_to_end(session.id)
            if alone and _copies_much(session, step):
                await asyncio.to_thread(session.apply, step, step.reply)
            else:
                session.apply(step, step.reply)

    async def remove(self, id: str) -> bool:
        if id not in self._sessions:
            return False
        session, expiry = self._sessions.pop(id)
        self._lanes -= session.lanes
        self._bytes -= session.engine.session_bytes(session.lanes, session.reply_bytes)
        self._pins[session.engine] -= 1
        if not self._pins[session.engine]:
            del self._pins[session.engine]
        return expiry > time.monotonic()

    async def sweep(self) -> Usage:
        now = time.monotonic()
        for _ in range(min(len(self._sessions), _SWEPT_AT_ONCE)):
            session, expiry = next(iter(self._sessions.values()))
            if expiry > now:
                break
            await self.remove(session.id)
        return Usage(len(self._sessions), self._lanes, self._stored_bytes())

    async def close(self) -> None:
        self._sessions.clear()

    def _make_room(self, session: SessionState, reply_bytes: int) -> bool:
        """A session has room for its actions from the start, but not for its beliefs."""
        before, after = (
            session.engine.session_bytes(session.lanes, size)
            for size in (session.reply_bytes, reply_bytes)
        )
        if after > before and self._stored_bytes() + after - before > self._limits.max_stored_bytes:
            return False
        self._bytes += after - before
        session.reply_bytes = reply_bytes
        return True

    def _replaced(self) -> list[Engine]:
        """The models that only live sessions keep in memory."""
        current = {entry.engine for entry in self._catalog.entries.values()}
        return [engine for engine in self._pins if engine not in current]

    def _stored_bytes(self) -> int:
        return self._bytes + sum(engine.resident_bytes for engine in self._replaced())


def _copies_much(session: SessionState, step: Step) -> bool:
    return step.lanes is not None and step.count * session.engine.record_bytes > BRIEF_BYTES
