"""The handlers of `believer.v1.Agent`.

They take and return bytes: a stored reply goes out as it is, and a request that does not parse
gets INVALID_ARGUMENT where gRPC's own parsing would report an internal error. To gRPC, each takes
a stream of requests, which is the same on the wire and leaves it to `Intake` when one is read.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import Message

from believer.deploy.errors import (
    InvalidRequest,
    Overloaded,
    ServingError,
    Unavailable,
    as_refusal,
    unknown_session,
)
from believer.deploy.network import SMALL_BYTES
from believer.deploy.server.batcher import Batcher
from believer.deploy.server.budget import Budget, Ticket
from believer.deploy.server.catalog import Catalog, NamedModel
from believer.deploy.server.config import Limits
from believer.deploy.server.intake import Intake
from believer.deploy.server.metrics import Metrics
from believer.deploy.server.opening import Opener, Upload
from believer.deploy.server.runner import Runner
from believer.deploy.server.store import Store
from believer.deploy.session.messages import parse, parse_step, write_refusal
from believer.deploy.session.state import SessionHead
from believer.v1 import agent_pb2 as pb

log = logging.getLogger("believer.serve")

SERVICE = pb.DESCRIPTOR.services_by_name["Agent"].full_name
type Context = grpc.aio.ServicerContext
Method = Callable[[Context, Ticket], Awaitable[bytes | None]]
Take = Callable[[bytes, Ticket], Awaitable[bytes | ServingError]]
_BUNDLE_STEPS = 64


class Service:
    def __init__(
        self, catalog: Catalog, store: Store, runner: Runner, limits: Limits, metrics: Metrics
    ) -> None:
        self._catalog = catalog
        self._store = store
        self._limits = limits
        self._metrics = metrics
        self.batcher = Batcher(store, runner, limits, metrics)
        self._opener = Opener(store, self.batcher.alone, limits)
        self._intake = Intake(limits.max_message_bytes)
        self._in_hand = Budget(limits.max_waiting_bytes)
        self._expected = Budget(limits.max_waiting_bytes)  # The next requests of heavy streams.
        self._streams = 0
        metrics.streams.set_function(lambda: self._streams)
        metrics.waiting_bytes.set_function(lambda: self._in_hand.used)
        self.accepts_sessions = True
        self.accepts_steps = True

    def handler(self) -> grpc.GenericRpcHandler:
        one_reply, replies = (
            grpc.stream_unary_rpc_method_handler,
            grpc.stream_stream_rpc_method_handler,
        )
        methods = {
            "Describe": one_reply(self._guarded(self._describe)),
            "OpenSession": one_reply(self._guarded(self._open)),
            "Step": one_reply(self._guarded(self._step)),
            "Steps": replies(self._guarded(self._steps)),
            "Bundles": replies(self._guarded(self._bundles)),
            "SaveSession": replies(self._guarded(self._save)),
            "RestoreSession": one_reply(self._guarded(self._restore)),
            "CloseSession": one_reply(self._guarded(self._close)),
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    async def _describe(self, context: Context, ticket: Ticket) -> bytes:
        await self._request(pb.DescribeRequest, context, ticket)
        models = [entry.description for entry in self._catalog.entries.values()]
        return pb.DescribeReply(models=models).SerializeToString()

    async def _open(self, context: Context, ticket: Ticket) -> bytes:
        request = await self._request(pb.OpenRequest, context, ticket)
        entry = self._model_to_open(request.model)
        return self._opened(entry, await self._opener.begin(entry.engine, request))

    async def _restore(self, context: Context, ticket: Ticket) -> bytes:
        async def more() -> bytes | None:
            payload = await self._intake.read(context, ticket)
            return None if payload is None else parse(pb.SnapshotPart, payload).data

        first = parse(pb.SnapshotPart, await self._intake.read(context, ticket) or b"")
        entry, upload = self._model_to_open(first.model), Upload(first.data, more)
        del first
        return self._opened(entry, *await self._opener.restore(entry.engine, upload))

    async def _save(self, context: Context, ticket: Ticket) -> None:
        request = await self._request(pb.SaveRequest, context, ticket)
        async for data in self._opener.save(request.session_id):
            await _write(context, pb.SnapshotPart(data=data).SerializeToString())

    async def _close(self, context: Context, ticket: Ticket) -> bytes:
        request = await self._request(pb.CloseRequest, context, ticket)
        if not await self._store.remove(request.session_id):
            raise unknown_session()
        return pb.CloseReply().SerializeToString()

    async def _step(self, context: Context, ticket: Ticket) -> bytes:
        payload = await self._intake.read(context, ticket) or b""
        self._check_accepts_steps()
        outcome = await self.batcher.step(payload, ticket)
        if isinstance(outcome, ServingError):
            raise outcome
        return outcome

    def _steps(self, context: Context, ticket: Ticket) -> Awaitable[None]:
        return self._converse(context, ticket, self.batcher.step)

    def _bundles(self, context: Context, ticket: Ticket) -> Awaitable[None]:
        return self._converse(context, ticket, self._take_bundle)

    async def _take_bundle(self, payload: bytes, ticket: Ticket) -> bytes:
        if (
            len(payload) > SMALL_BYTES
            or len(steps := parse(pb.Bundle, payload).messages) > _BUNDLE_STEPS
        ):
            raise InvalidRequest(
                f"a bundle has at most {_BUNDLE_STEPS} steps and {SMALL_BYTES} bytes"
            )
        requests = steps[:]
        replies = [
            outcome if isinstance(outcome, bytes) else self._refusal(outcome, request)
            for outcome, request in zip(
                await self.batcher.steps(requests, ticket), requests, strict=True
            )
        ]
        if (size := sum(map(len, replies))) > SMALL_BYTES and not ticket.fits(2 * size):
            raise Unavailable("there is no room for the replies: send these steps again, singly")
        return pb.Bundle(messages=replies).SerializeToString()

    async def _converse(self, context: Context, ticket: Ticket, take: Take) -> None:
        """Answer each request of a stream.

        The next is read only once the last reply is sent, so flow control stalls a client that
        sends without reading.
        """
        if self._streams >= (limit := self._limits.max_streams):
            raise Overloaded(f"the server is at its limit of {limit} streams")
        self._streams += 1
        expected = Ticket(self._expected)
        try:
            await _write(context, None)
            payload = await self._intake.read(context, ticket, may_idle=True)
            while isinstance(payload, bytes):
                size = len(payload)
                self._check_accepts_steps()
                reply = await take(payload, ticket)
                if not isinstance(reply, bytes):
                    reply = self._refusal(reply, payload)
                payload = None  # An idle stream should not hold on to its last step.
                await _write(context, reply)
                del reply
                if ticket.size or ticket.parts:
                    ticket.release()
                if size > SMALL_BYTES and not expected.fits(size):
                    raise Unavailable("too many streams carry large steps: open another")
                payload = await context.read()
        finally:
            self._streams -= 1
            expected.release()

    def _check_accepts_steps(self) -> None:
        if not self.accepts_steps:
            raise _shutting_down()

    async def _request[Parsed: Message](
        self, kind: type[Parsed], context: Context, ticket: Ticket
    ) -> Parsed:
        payload = await self._intake.read(context, ticket) or b""
        if len(payload) > SMALL_BYTES:
            raise InvalidRequest(f"the message is too long for a {kind.__name__}")
        return parse(kind, payload)

    def _model_to_open(self, name: str) -> NamedModel:
        if not self.accepts_sessions:
            raise _shutting_down()
        return self._catalog.choose(name)

    def _opened(
        self, entry: NamedModel, session: SessionHead, restarts: Sequence[int] = ()
    ) -> bytes:
        return pb.OpenReply(
            session_id=session.id,
            model=entry.description,
            lanes=session.lanes,
            idle_seconds=self._limits.idle_seconds,
            max_message_bytes=self._limits.max_message_bytes,
            restarts=restarts,
            takes_bundles=True,
        ).SerializeToString()

    def _guarded(self, method: Method) -> Callable[[Any, Context], Awaitable[bytes | None]]:
        async def handle(requests: Any, context: Context) -> bytes | None:
            ticket = Ticket(self._in_hand)
            context.add_done_callback(ticket.release)  # Once the reply has left.
            try:
                return await method(context, ticket)
            except _ClientGone:
                return None
            except Exception as error:  # gRPC would send its text to the client.
                refusal = as_refusal(error)
                code, details = refusal.code, str(refusal)
                self._count(refusal)
                del refusal
            # Raising here would tie the request to a traceback, until the next collection.
            context.set_code(code)
            context.set_details(details)
            return None

        return handle

    def _refusal(self, error: ServingError, payload: bytes) -> bytes:
        self._count(error)
        number = 0
        with suppress(InvalidRequest):
            number = parse_step(payload, self._limits.max_session_lanes).step
        return write_refusal(error, number)

    def _count(self, error: ServingError) -> None:
        self._metrics.refusals.labels(error.code.name).inc()
        # A client's mistakes are its own to report, and must not be able to flood the log.
        level = logging.ERROR if type(error) is ServingError else logging.DEBUG
        log.log(level, "refused with %s: %s", error.code.name, error)


class _ClientGone(Exception):
    pass


async def _write(context: Context, reply: bytes | None) -> None:
    """Send a reply, or for None the headers that come before any."""
    try:
        await (context.send_initial_metadata(()) if reply is None else context.write(reply))
    except grpc.aio.BaseError, asyncio.InvalidStateError:
        raise _ClientGone from None


def _shutting_down() -> Unavailable:
    return Unavailable("the server is shutting down")
