"""Takes the steps that no batch should wait for: heavy ones, repeats and those that lost a race.

Each is a task of its own, charged for its memory before it begins.
"""

import asyncio
import hashlib
import time
from typing import NamedTuple

from believer.deploy.errors import InvalidRequest, ServingError, as_refusal
from believer.deploy.server.budget import Ticket
from believer.deploy.server.config import Limits
from believer.deploy.server.metrics import Metrics
from believer.deploy.server.runner import Runner, by_size
from believer.deploy.server.store import STALE, Store
from believer.deploy.session.messages import parse_step, read_request, write_reply
from believer.deploy.session.state import SessionHead
from believer.deploy.session.step import Step
from believer.v1 import agent_pb2 as pb

_NUMBER_BYTES = 16  # Making one of Python's numbers takes about as long as hashing 16 bytes.


class Deferred(NamedTuple):
    """A request that a batch has left, with what the batch had found out about it."""

    session: SessionHead | None = None
    step: Step | None = None


class LoneSteps:
    def __init__(self, store: Store, runner: Runner, limits: Limits, metrics: Metrics) -> None:
        self._store = store
        self._runner = runner
        self._limits = limits
        self._metrics = metrics
        self.busy: dict[str, asyncio.Task[bytes | ServingError]] = {}  # By session.

    async def settled(self, id: str) -> None:
        """Wait until this session has no step in hand."""
        while id in self.busy:
            await asyncio.wait([self.busy[id]])

    async def take(self, payload: bytes, known: Deferred, ticket: Ticket) -> bytes | ServingError:
        try:
            request = None if known.session else self._parse(payload)
            ticket.need(len(payload))
        except ServingError as error:
            return as_refusal(error)
        id = known.session.id if known.session else request.session_id  # type: ignore[union-attr]
        if id in self.busy:
            known = Deferred()
            await self.settled(id)
        # It goes on if its caller gives up, so that a step slower than a timeout is still taken.
        work = asyncio.create_task(self._answer(id, payload, request, known, ticket))
        ticket.work = self.busy[id] = work
        return await asyncio.shield(work)

    def _parse(self, payload: bytes) -> pb.StepRequest:
        return parse_step(payload, self._limits.max_session_lanes)

    async def _answer(
        self,
        id: str,
        payload: bytes,
        request: pb.StepRequest | None,
        known: Deferred,
        ticket: Ticket,
    ) -> bytes | ServingError:
        started, lanes = time.perf_counter(), 0
        session, step = known
        try:
            while True:
                if session is None or step is None:
                    session = await self._store.fetch_one(id)
                    request = request or self._parse(payload)
                    size = len(payload) + _NUMBER_BYTES * (len(request.lanes) + len(request.first))
                    step = await by_size(size, _read, payload, request, session)
                if session.repeats(step):
                    ticket.need(len(payload) + 2 * session.reply_bytes)
                    if reply := await self._store.last_reply(session):
                        self._metrics.repeats.inc()
                        return reply
                else:
                    ticket.need(self._cost(payload, session, step))
                    await self._advance(session, step)
                    if step.error is not STALE:
                        lanes = 0 if step.error else step.count
                        return step.error or step.reply
                # Another replica took this step first. A second look finds its reply if it was
                # the same request, and an error if not.
                session = step = None
        except Exception as error:
            return as_refusal(error)
        finally:
            del self.busy[id]
            self._metrics.batch(1, lanes, time.perf_counter() - started)

    def _cost(self, payload: bytes, session: SessionHead, step: Step) -> int:
        """Its request, its lanes before and after, and its results on their way to a reply."""
        engine, limit = session.engine, self._limits.max_step_bytes
        cost = len(payload) + 2 * step.count * engine.record_bytes + 3 * engine.reply_bytes(step)
        if cost > limit:
            raise InvalidRequest(
                f"the step needs {cost / 2**20:.0f} MB and the server allows {limit / 2**20:.0f}: "
                "send fewer lanes at a time"
            )
        return cost

    async def _advance(self, session: SessionHead, step: Step) -> None:
        await self._store.lend([(session, step)], alone=True)
        if not step.error:
            await self._runner.run(session.engine, step)
        if not step.error:
            size = session.engine.reply_bytes(step) * (4 if step.as_values else 1)
            step.reply = await by_size(size, write_reply, step)
            await self._store.commit([(session, step)], alone=True)


def _read(payload: bytes, request: pb.StepRequest, session: SessionHead) -> Step:
    step = read_request(request, session.engine.formats, session.lanes)
    step.digest = hashlib.sha256(payload).digest()
    return step
