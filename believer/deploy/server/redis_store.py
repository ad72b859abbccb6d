"""Sessions in Redis, so that any replica can continue any of them.

A replica keeps nothing of a session between steps. A batch costs two round trips, one to read its
sessions and one to compare-and-set them, and no step is answered before it is stored.
"""

import asyncio
import hashlib
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Sequence
from importlib.resources import files
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError, RedisError

from believer.deploy.errors import (
    ModelError,
    Overloaded,
    ServingError,
    Unavailable,
    unknown_session,
)
from believer.deploy.model import Model
from believer.deploy.server.catalog import Catalog
from believer.deploy.server.config import ServerConfig
from believer.deploy.session.engine import Engine
from believer.deploy.session.state import SessionState
from believer.deploy.session.step import Step
from believer.errors import BelieverError

SESSION_PREFIX = "believer:session:"
MODELS = "believer:models"
_BOOKS = ["believer:expiries", "believer:holdings", "believer:counts", MODELS]
_TIMEOUT_SECONDS = 2.0


class RedisStore:
    shared = True

    def __init__(self, url: str, config: ServerConfig, catalog: Catalog) -> None:
        try:
            pool = redis.asyncio.BlockingConnectionPool.from_url(
                url,
                max_connections=16,
                timeout=_TIMEOUT_SECONDS,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                # One retry replaces a stale connection. Every operation is safe to repeat.
                retry=Retry(NoBackoff(), 1),
            )
        except ValueError:
            # The URL may hold a password, so it is never echoed.
            raise BelieverError("--store takes a URL like redis://host:6379/0") from None
        self._redis = redis.asyncio.Redis.from_pool(pool)
        source = files("believer.deploy.server").joinpath("sessions.lua").read_text()
        self._script = self._redis.register_script(source)
        self._config = config
        self._limits = config.limits
        self._catalog = catalog
        # Models that the catalog lacks, each with when it was last used, oldest first.
        self._pinned: OrderedDict[str, tuple[Engine, float]] = OrderedDict()

    async def add(self, session: SessionState) -> None:
        model, limits = session.engine.model, self._limits
        arguments = (
            session.dump(),
            session.lanes,
            model.sha256,
            limits.max_sessions,
            limits.max_lanes,
        )
        while True:
            outcome, *live = await self._run("add", [session.id], arguments)
            if outcome == b"added":
                return
            if outcome == b"full":
                limits.check_room(live[0], live[1], session.lanes)
            elif not await self._run(
                "publish", [], [model.sha256, model.content, limits.max_stored_models]
            ):
                raise Overloaded(
                    f"the store is at its limit of {limits.max_stored_models} models, and live "
                    "sessions are pinned to them all"
                )

    async def fetch(self, ids: Sequence[str]) -> list[SessionState | ServingError]:
        dumps = await _guarded(self._redis.mget([_key(id) for id in ids]))
        return [await self._restore(id, dump) for id, dump in zip(ids, dumps, strict=True)]

    async def commit(self, steps: Sequence[tuple[SessionState, Step]]) -> list[bool]:
        arguments = []
        for session, step in steps:
            arguments.append(session.version())
            session.apply(step)  # Each fetch makes its own copy, so this changes no other.
            arguments.append(session.dump())
        applied = await self._run("commit", [session.id for session, _ in steps], arguments)
        return [bool(flag) for flag in applied]

    async def remove(self, id: str) -> bool:
        return bool(await self._run("remove", [id], []))

    async def sweep(self) -> tuple[int, int]:
        stale = time.monotonic() - self._limits.idle_seconds
        for sha256 in [sha256 for sha256, (_, used) in self._pinned.items() if used < stale]:
            del self._pinned[sha256]
        sessions, lanes = await self._run("sweep", [], [])
        return sessions, lanes

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run(self, operation: str, ids: Sequence[str], arguments: Sequence[Any]) -> Any:
        idle_ms = math.ceil(self._limits.idle_seconds * 1000)
        keys = [*_BOOKS, *map(_key, ids)]
        return await _guarded(self._script(keys, [operation, idle_ms, *arguments]))

    async def _restore(self, id: str, dump: bytes | None) -> SessionState | ServingError:
        if dump is None:
            return unknown_session()
        try:
            sha256 = SessionState.pinned_model(dump)
            engine = self._catalog.find(sha256) or await self._pinned_engine(sha256)
            return SessionState.restore(id, dump, engine)
        except ServingError as error:
            return error

    async def _pinned_engine(self, sha256: str) -> Engine:
        known = self._pinned.pop(sha256, None)
        engine = known[0] if known else await self._fetch_engine(sha256)
        self._pinned[sha256] = engine, time.monotonic()
        if len(self._pinned) > self._limits.max_stored_models:
            self._pinned.popitem(last=False)
        return engine

    async def _fetch_engine(self, sha256: str) -> Engine:
        content = await _guarded(self._redis.hget(MODELS, sha256))
        if content is None or hashlib.sha256(content).hexdigest() != sha256:
            raise ServingError("the store has lost this session's model: open a new session")
        config = self._config
        try:
            return Engine(await asyncio.to_thread(Model, content, config.device, config.threads))
        except ModelError as error:
            raise ServingError(f"cannot load this session's model: {error}") from None


def _key(id: str) -> str:
    # An id is a secret, and keys show in Redis's slow log and its monitoring tools.
    return SESSION_PREFIX + hashlib.sha256(id.encode()).hexdigest()[:32]


async def _guarded(command: Awaitable[Any] | Any) -> Any:
    try:
        return await command
    except OutOfMemoryError as error:
        raise Overloaded("the session store is out of memory") from error
    except (RedisError, OSError) as error:
        # The cause names the store's address, which is for the log and not for clients.
        raise Unavailable("the session store cannot be reached") from error
