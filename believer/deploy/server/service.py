"""The handlers of `believer.v1.Agent`.

They take and return bytes: a stored reply goes out as it is, and a request that does not parse
gets INVALID_ARGUMENT where gRPC's own parsing would report an internal error.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from believer.deploy.errors import (
    InvalidRequest,
    Overloaded,
    ServingError,
    Unavailable,
    internal_error,
    unknown_session,
)
from believer.deploy.server.batcher import Batcher
from believer.deploy.server.catalog import Catalog, NamedModel
from believer.deploy.server.config import Limits
from believer.deploy.server.metrics import Metrics
from believer.deploy.server.store import Store
from believer.deploy.session.state import SessionState
from believer.deploy.session.step import refusal
from believer.deploy.stream import ServerStream
from believer.v1 import agent_pb2 as pb

log = logging.getLogger("believer.serve")

SERVICE = pb.DESCRIPTOR.services_by_name["Agent"].full_name
_WIDE_SESSION_LANES = 256
Request = TypeVar("Request", bound=Message)


class Service:
    def __init__(self, catalog: Catalog, store: Store, limits: Limits, metrics: Metrics) -> None:
        self._catalog = catalog
        self._store = store
        self._limits = limits
        self._metrics = metrics
        self._streams = 0
        self._opening_wide = asyncio.Lock()
        metrics.streams.set_function(lambda: self._streams)
        self.batcher = Batcher(store, limits, metrics)
        self.accepts_sessions = True
        self.accepts_steps = True

    def handler(self) -> grpc.GenericRpcHandler:
        methods = {
            "Describe": self._unary(self._describe),
            "OpenSession": self._unary(self._open),
            "Step": self._unary(self._step),
            "Steps": grpc.stream_stream_rpc_method_handler(self._steps),
            "CloseSession": self._unary(self._close),
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    async def _describe(self, payload: bytes) -> bytes:
        _parse(pb.DescribeRequest, payload)
        models = [entry.description for entry in self._catalog.entries.values()]
        return pb.DescribeReply(models=models).SerializeToString()

    async def _open(self, payload: bytes) -> bytes:
        request = _parse(pb.OpenRequest, payload)
        if not self.accepts_sessions:
            raise Unavailable("the server is shutting down")
        entry = self._catalog.choose(request.model)
        if request.lanes > self._limits.max_session_lanes:
            raise Overloaded(
                f"a session has at most {self._limits.max_session_lanes} lanes, got {request.lanes}"
            )
        if request.lanes <= _WIDE_SESSION_LANES:
            session = await self._begin(entry, request)
        else:
            # Wide sessions take turns, and are refused before their lanes are allocated.
            async with self._opening_wide:
                self._limits.check_room(*await self._store.sweep(), request.lanes)
                session = await self._begin(entry, request)
        return pb.OpenReply(
            session_id=session.id,
            model=entry.description,
            lanes=session.lanes,
            idle_seconds=self._limits.idle_seconds,
            max_message_bytes=self._limits.max_message_bytes,
        ).SerializeToString()

    async def _begin(self, entry: NamedModel, request: pb.OpenRequest) -> SessionState:
        session = SessionState.begin(entry.engine, request)
        await self._store.add(session)
        return session

    async def _close(self, payload: bytes) -> bytes:
        if not await self._store.remove(_parse(pb.CloseRequest, payload).session_id):
            raise unknown_session()
        return pb.CloseReply().SerializeToString()

    async def _step(self, payload: bytes) -> bytes:
        outcome = await self.batcher.step(_parse(pb.StepRequest, payload), len(payload))
        if isinstance(outcome, ServingError):
            raise outcome
        return outcome

    async def _steps(self, requests: Any, context: grpc.aio.ServicerContext) -> None:
        if self._streams >= self._limits.max_streams:
            limit = self._limits.max_streams
            await self._abort(context, Overloaded(f"the server is at its limit of {limit} streams"))
        self._streams += 1
        try:
            await ServerStream(context).serve(self._reply_to)
        except Unavailable as error:
            await self._abort(context, error)
        finally:
            self._streams -= 1

    async def _reply_to(self, payload: bytes) -> bytes:
        if not self.accepts_steps:
            raise Unavailable("the server is shutting down")
        try:
            request = _parse(pb.StepRequest, payload)
        except InvalidRequest as error:
            return self._refusal(error, 0)
        outcome = await self.batcher.step(request, len(payload))
        return outcome if isinstance(outcome, bytes) else self._refusal(outcome, request.step)

    def _unary(self, method: Callable[[bytes], Awaitable[bytes]]) -> grpc.RpcMethodHandler:
        async def handle(payload: bytes, context: grpc.aio.ServicerContext) -> bytes:
            try:
                return await method(payload)
            except ServingError as error:
                failure = error
            except Exception:
                # gRPC would send the exception's text to the client.
                log.exception("a call failed")
                failure = internal_error()
            return await self._abort(context, failure)

        return grpc.unary_unary_rpc_method_handler(handle)

    def _refusal(self, error: ServingError, step: int) -> bytes:
        self._count(error)
        return refusal(error, step).SerializeToString()

    async def _abort(self, context: grpc.aio.ServicerContext, error: ServingError) -> Any:
        self._count(error)
        await context.abort(error.code, str(error))

    def _count(self, error: ServingError) -> None:
        self._metrics.refusals.labels(error.code.name).inc()
        # A client's mistakes are its own to report, and must not be able to flood the log.
        level = logging.ERROR if type(error) is ServingError else logging.DEBUG
        log.log(level, "refused with %s: %s", error.code.name, error)


def _parse(kind: type[Request], payload: bytes) -> Request:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise InvalidRequest(f"the message is not a valid {kind.__name__}") from None
