"""Where sessions live between steps, and the default: this process's memory."""

import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Protocol

from believer.deploy.errors import ServingError, unknown_session
from believer.deploy.server.config import Limits
from believer.deploy.session.state import SessionState
from believer.deploy.session.step import Step


class Store(Protocol):
    shared: bool  # Whether sessions outlive this process.

    async def add(self, session: SessionState) -> None:
        """Keep a new session, or raise `Overloaded`. No live session is evicted for it."""

    async def fetch(self, ids: Sequence[str]) -> Sequence[SessionState | ServingError]:
        """Each session, or why it cannot be had."""

    async def commit(self, steps: Sequence[tuple[SessionState, Step]]) -> Sequence[bool]:
        """Apply each step whose session is still as it was fetched, and say which were."""

    async def remove(self, id: str) -> bool:
        """Forget a session. False if it was not live."""

    async def sweep(self) -> tuple[int, int]:
        """Forget expired sessions, and count the sessions and lanes that remain."""

    async def close(self) -> None: ...


class MemoryStore:
    shared = False

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # Each session with its expiry time, soonest first.
        self._sessions: OrderedDict[str, tuple[SessionState, float]] = OrderedDict()
        self._lanes = 0

    async def add(self, session: SessionState) -> None:
        self._limits.check_room(*await self.sweep(), session.lanes)
        self._sessions[session.id] = session, time.monotonic() + self._limits.idle_seconds
        self._lanes += session.lanes

    async def fetch(self, ids: Sequence[str]) -> list[SessionState | ServingError]:
        now = time.monotonic()
        found = map(self._sessions.get, ids)
        return [entry[0] if entry and entry[1] > now else unknown_session() for entry in found]

    async def commit(self, steps: Sequence[tuple[SessionState, Step]]) -> list[bool]:
        expiry = time.monotonic() + self._limits.idle_seconds
        applied = []
        for session, step in steps:
            applied.append(session.id in self._sessions and session.apply(step))
            if applied[-1]:
                self._sessions[session.id] = session, expiry
                self._sessions.move_to_end(session.id)
        return applied

    async def remove(self, id: str) -> bool:
        if id not in self._sessions:
            return False
        session, expiry = self._sessions.pop(id)
        self._lanes -= session.lanes
        return expiry > time.monotonic()

    async def sweep(self) -> tuple[int, int]:
        now = time.monotonic()
        while self._sessions:
            session, expiry = next(iter(self._sessions.values()))
            if expiry > now:
                break
            await self.remove(session.id)
        return len(self._sessions), self._lanes

    async def close(self) -> None:
        self._sessions.clear()
