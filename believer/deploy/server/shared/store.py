"""The `Store` of replicas that share a Redis.

A replica keeps nothing of a session between steps. A batch of small sessions costs two round trips,
one to read them and one to compare-and-set them, and no step is answered before it is stored. A
step moves only its own lanes, and a large one goes in many brief scripts.
"""

import asyncio
import math
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

import numpy as np

from believer.deploy.errors import ServingError, as_refusal, unknown_session
from believer.deploy.server.catalog import Catalog
from believer.deploy.server.config import ServerConfig, Usage
from believer.deploy.server.shared import layout
from believer.deploy.server.shared.layout import HEADER_BYTES, Span, StoredSession, key_of
from believer.deploy.server.shared.models import MODELS, PinnedModels
from believer.deploy.server.shared.primary import Primary
from believer.deploy.server.store import STALE, Steps
from believer.deploy.session.engine import Engine
from believer.deploy.session.state import SessionHead, new_id
from believer.deploy.session.step import Step, flat
from believer.deploy.session.tensors import all_true

_BOOKS = ["believer:expiries", "believer:holdings", "believer:counts", MODELS]
_PEEK_BYTES = 4096  # The header, and with it all of a small session.


class RedisStore:
    shared = True

    def __init__(self, url: str, config: ServerConfig, catalog: Catalog) -> None:
        self._primary = Primary(url)
        source = files(__package__).joinpath("sessions.lua").read_text()
        self._script = self._primary.redis.register_script(source)
        self._limits = config.limits
        self._models = PinnedModels(self._primary, config, catalog)
        # Lone steps of about one width take turns, so that a batch waits behind few scripts.
        self._turns: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(3))
        self._bulk = asyncio.Lock()  # So do the scripts that large steps are cut into.

    async def add(self, engine: Engine, lanes: int, most_likely: bool) -> SessionHead:
        model, limits = engine.model, self._limits
        session = StoredSession(new_id(), engine, lanes, most_likely)
        size = engine.session_bytes(lanes)
        arguments: list[Any] = [session.header_after(0, b"", 0)]
        arguments += [session.reply_offset + engine.action_reply_bytes(lanes), model.sha256]
        arguments += [lanes, size, limits.max_sessions, limits.max_lanes, limits.max_stored_bytes]
        while True:
            outcome, *live = await self._run("add", [session.key], arguments)
            if outcome == b"added":
                return session
            if outcome == b"full":
                limits.check_room(Usage(*live), lanes, size)
            elif not await self._run(
                "publish", [], [model.sha256, model.content, limits.max_stored_models]
            ):
                raise limits.too_many_models()

    async def fill(self, session: StoredSession, start: int, records: bytes) -> None:
        patch = layout.patch([(HEADER_BYTES + start, len(records))], records)
        if await self._run("commit", [session.key], [session.version(), patch, ""]) != [1]:
            raise unknown_session()

    async def read(self, session: StoredSession, start: int, size: int) -> bytes | None:
        data = await self._read_long(session, [(HEADER_BYTES + start, size)], size)
        return None if data is None else data.tobytes()

    async def fetch(self, ids: Sequence[str]) -> list[SessionHead | ServingError | None]:
        sessions: list[SessionHead | ServingError | None] = []
        for id, start in zip(ids, await self._peek(ids), strict=True):
            try:
                engine = start != 0 and self._models.at_hand(_model_of(start))
                sessions.append(StoredSession.read(id, start, engine) if engine else None)
            except ServingError as error:
                sessions.append(as_refusal(error))
        return sessions

    async def fetch_one(self, id: str) -> SessionHead:
        while (start := (await self._peek([id]))[0]) == 0:
            await self._settle(key_of(id))
        return StoredSession.read(id, start, await self._models.get(_model_of(start)))

    async def last_reply(self, session: StoredSession) -> bytes | None:
        size = session.reply_bytes
        reply = await self._read_long(session, [(session.reply_offset, size)], size)
        return None if reply is None else reply.tobytes()

    async def lend(self, steps: Steps, alone: bool = False) -> None:
        wanted, arguments = [], []
        for session, step in steps:
            step.most_likely = session.most_likely
            size = step.count * session.engine.record_bytes
            if session.reply_offset <= len(session.start):
                start = session.start
                _give(
                    session, step, b"".join([start[at : at + n] for at, n in session.spans(step)])
                )
            elif layout.fits_one_script(step, size):
                wanted.append((session, step))
                arguments += [session.version(), layout.pack_spans(session.spans(step))]
            else:
                _give(session, step, await self._read_long(session, session.spans(step), size))
        if wanted:
            found = await self._run_for("read", wanted, arguments, alone)
            for (session, step), records in zip(wanted, found, strict=True):
                _give(session, step, None if records == 0 else records)

    async def commit(self, steps: Steps, alone: bool = False) -> None:
        if not steps:
            return
        arguments: list[Any] = []
        for session, step in steps:
            records, reply = flat(step.records), step.reply
            header = session.header_after(step.number, step.digest, len(reply))
            size, queued = HEADER_BYTES + len(records) + len(reply), ""
            if not layout.fits_one_script(step, size):
                patch = layout.patch([(0, HEADER_BYTES)], header)
                queued = await self._queue(session, step, records)
            elif step.lanes is None:
                patch = layout.patch([(0, size)], header, records, reply)
            else:
                spans = [
                    (0, HEADER_BYTES),
                    *session.spans(step),
                    (session.reply_offset, len(reply)),
                ]
                patch = layout.patch(spans, header, records, reply)
            arguments += [session.version(), patch, queued]
        applied = await self._run_for("commit", steps, arguments, alone)
        for (session, step), done, queued in zip(steps, applied, arguments[2::3], strict=True):
            if not done:
                step.error = STALE
            elif queued:
                with suppress(ServingError):  # It is stored, and the next step can finish this.
                    await self._settle(session.key)

    async def remove(self, id: str) -> bool:
        return bool(await self._run("remove", [key_of(id)], []))

    async def sweep(self) -> Usage:
        self._models.sweep()
        await self._primary.follow_sentinels()
        usage = Usage(*await self._run("sweep", [], []))
        self._primary.log_failures()
        return usage

    async def close(self) -> None:
        await self._primary.close()

    async def _run(self, operation: str, keys: Sequence[str], arguments: Sequence[Any]) -> Any:
        keys = [*_BOOKS, *keys]
        arguments = [operation, math.ceil(self._limits.idle_seconds * 1000), *arguments]
        return await self._primary.call(lambda redis: self._script(keys, arguments, redis))

    async def _run_for(self, operation: str, steps: Steps, arguments: list, alone: bool) -> Any:
        keys = [session.key for session, _ in steps]
        if not alone:
            return await self._run(operation, keys, arguments)
        async with self._turns[steps[0][1].count.bit_length() // 4]:
            return await self._run(operation, keys, arguments)

    async def _run_bulk(self, operation: str, key: str, *arguments: Any) -> Any:
        async with self._bulk:
            return await self._run(operation, [key], arguments)

    async def _peek(self, ids: Sequence[str]) -> list[Any]:
        return await self._run("peek", list(map(key_of, ids)), [_PEEK_BYTES]) if ids else []

    async def _read_long(
        self, session: StoredSession, spans: Iterable[Span], size: int
    ) -> np.ndarray | None:
        data, end = np.empty(size, np.uint8), 0
        for group, length in layout.grouped(spans):
            packed = layout.pack_spans(group)
            (found,) = await self._run_bulk("read", session.key, session.version(), packed)
            if found == 0:
                return None
            if len(found) != length:
                raise layout.damaged()
            data.data[end : end + length] = found
            end += length
        return data

    async def _queue(self, session: StoredSession, step: Step, records: memoryview) -> str:
        """Send a large step's patches ahead. Gives their list's name and length."""
        name, count = f"queued{secrets.token_hex(8)}", 0
        reply = [(session.reply_offset, len(step.reply))], memoryview(step.reply)
        for spans, data in (session.spans(step), records), reply:
            for group, length in layout.grouped(spans):
                patch = layout.patch(group, data[:length])
                await self._run_bulk("queue", session.key, name, count, patch)
                data, count = data[length:], count + 1
        return f"{name} {count}"

    async def _settle(self, key: str) -> None:
        while await self._run_bulk("settle", key):
            pass


def _model_of(start: bytes) -> str:
    if not start:
        raise unknown_session()
    return layout.pinned_model(start)


def _give(session: StoredSession, step: Step, records: Any) -> None:
    engine = session.engine
    if records is None:
        step.error = STALE
    elif len(records) != step.count * engine.record_bytes:
        step.error = layout.damaged()
    elif not all_true(np.frombuffer(records, engine.record)["key"] != 0):
        step.error = layout.damaged()  # Redis fills a page that it had lost with zeros.
    else:
        step.records = records
