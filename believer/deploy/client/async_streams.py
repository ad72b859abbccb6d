"""The asyncio client's streams: of single steps, and of bundles of them."""

import asyncio
from contextlib import suppress

import grpc

from believer.deploy.client.attempts import stream_ended
from believer.deploy.client.connection import Replica
from believer.deploy.network import SMALL_BYTES
from believer.v1 import agent_pb2 as pb

MAX_BUNDLED_BYTES = SMALL_BYTES // 4  # In one request. A larger one gains little from company.
# Fewer than a server takes, so that it can work on one bundle while the client works on another.
_BUNDLE_STEPS = 32
_FRAMING_BYTES = 4


class AsyncStream:
    """A call that one task at a time may use."""

    def __init__(self, replica: Replica, method: str) -> None:
        self._call = replica.stream(method)
        self.close = self._call.cancel

    async def exchange(self, request: bytes) -> bytes:
        call = self._call
        try:
            await call.write(request)
            if (reply := await call.read()) is not grpc.aio.EOF:
                return reply
        except asyncio.InvalidStateError, grpc.aio.BaseError, grpc.RpcError:
            pass  # The stream has ended, and only its status says truly why.
        raise stream_ended(await call.code(), await call.details())

    async def end(self) -> None:
        """Close in order, which leaves no events behind for a loop that is about to close."""
        with suppress(grpc.aio.BaseError):  # The server ended it first.
            await self._call.done_writing()
        await self._call.code()


async def exchange(replica: Replica, method: str, request: bytes) -> bytes:
    """The reply to `request`, over a stream that is idle or else new."""
    stream = replica.idle_stream(method) or AsyncStream(replica, method)
    try:
        reply = await stream.exchange(request)
    except BaseException:
        stream.close()  # Its late reply would go to another step.
        raise
    replica.idle[method].append(stream)
    return reply


class Bundle:
    """Steps that tasks begin in one turn of the event loop, sent as one message.

    gRPC's cost is per message, and is most of a small model's step.
    """

    def __init__(self, replica: Replica, max_message_bytes: int) -> None:
        self._replica = replica
        self._room = min(max_message_bytes, SMALL_BYTES)
        self._requests: list[bytes] = []
        self._replies: list[asyncio.Future[bytes]] = []
        self._abandoned = 0
        self._sending = asyncio.create_task(self._send())

    def takes(self, replica: Replica, request: bytes) -> bool:
        has_room = len(request) + _FRAMING_BYTES <= self._room
        return has_room and len(self._requests) < _BUNDLE_STEPS and replica is self._replica

    async def exchange(self, request: bytes) -> bytes:
        reply = self._sending.get_loop().create_future()
        self._requests.append(request)
        self._replies.append(reply)
        self._room -= len(request) + _FRAMING_BYTES
        try:
            return await reply
        except asyncio.CancelledError:
            self._abandoned += 1
            if self._abandoned == len(self._replies):
                self._room = 0
                self._sending.cancel()
            raise

    async def _send(self) -> None:
        self._room = 0
        request = pb.Bundle(messages=self._requests).SerializeToString()
        try:
            answers = pb.Bundle.FromString(await exchange(self._replica, "Bundles", request))
            for reply, answer in zip(self._replies, answers.messages, strict=True):
                if not reply.done():
                    reply.set_result(answer)
        except Exception as failure:
            for reply in self._replies:
                if not reply.done():
                    reply.set_exception(failure)
        except asyncio.CancelledError:  # Also gRPC's word for a channel that has been closed.
            for reply in self._replies:
                reply.cancel()
            raise
