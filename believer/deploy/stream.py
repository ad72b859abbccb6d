"""gRPC streams that send one message and receive the next as a single operation.

grpcio's public streams make that two operations, and the blocking one passes each message through
two helper threads. That costs about a quarter of a step's latency and of a server's throughput.
These drive a call the way grpcio drives its own unary calls. This is the only module that uses
grpcio's internals, and it is why the package allows only tested releases of grpcio.
"""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import grpc
from grpc._cython import cygrpc

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class StreamFailed(grpc.RpcError):
    def __init__(self, code: int, details: str) -> None:
        super().__init__(details)
        self._code = _CODES.get(code, grpc.StatusCode.UNKNOWN)

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return str(self)


class Stream:
    """One thread at a time may use it, and any thread may `cancel` it."""

    def __init__(self, channel: grpc.Channel, method: str, metadata: Any = None) -> None:
        opening = (
            cygrpc.SendInitialMetadataOperation(metadata, 0),
            cygrpc.ReceiveInitialMetadataOperation(0),
        )
        batches = (opening, "opened"), ((cygrpc.ReceiveStatusOnClientOperation(0),), "ended")
        self._call = channel._channel.segregated_call(
            0, method.encode(), None, None, metadata, None, batches, None
        )
        self._due = len(batches)  # Events to come. Taking the last one frees the call.
        self._status: Any = None

    def exchange(self, request: bytes) -> bytes | None:
        """The reply, or None if the server ended the stream without an error."""
        batch = cygrpc.SendMessageOperation(request, 0), cygrpc.ReceiveMessageOperation(0)
        if self._call.operate(batch, "step"):
            self._due += 1
            while (event := self._next_event()).tag != "step":
                pass
            if (reply := event.batch_operations[1].message()) is not None:
                return reply
        self._drain()
        if self._status.code() != cygrpc.StatusCode.ok:
            raise StreamFailed(self._status.code(), self._status.details())
        return None

    def cancel(self) -> None:
        self._call.cancel(cygrpc.StatusCode.cancelled, "the client closed the stream")

    def close(self) -> None:
        self.cancel()
        self._drain()

    def _drain(self) -> None:
        while self._due:
            self._next_event()

    def _next_event(self) -> Any:
        # If Ctrl-C interrupts the wait, grpcio frees the call, and it must not be read again.
        due, self._due = self._due, 0
        event = self._call.next_event()
        self._due = due - 1
        if event.tag == "ended":
            self._status = event.batch_operations[0]
        return event


class AsyncStream:
    """`Stream` for asyncio."""

    def __init__(self, channel: grpc.aio.Channel, method: str, metadata: Any = None) -> None:
        self._call = channel.stream_stream(method)(metadata=metadata)
        self._loop = asyncio.get_running_loop()

    async def exchange(self, request: bytes) -> bytes | None:
        call = self._call
        if not call._metadata_sent.is_set():
            await call._metadata_sent.wait()
        if (reply := await _exchange(call._cython_call, request, self._loop)) is not None:
            return reply
        if (code := await call.code()) is not grpc.StatusCode.OK:
            raise StreamFailed(code.value[0], await call.details())
        return None

    def cancel(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, and the stream with it.
            self._loop.call_soon_threadsafe(self.close)

    def close(self) -> None:
        self._call.cancel()
        self._call._metadata_sent.set()  # Wakes a step that was still waiting for a connection.

    async def end(self) -> None:
        """Close in order, which leaves no events behind for a loop that is about to close."""
        with suppress(cygrpc.InternalError):  # The server ended it first.
            await self._call.done_writing()
        await self._call.code()


class ServerStream:
    """The server's end of a stream."""

    def __init__(self, context: grpc.aio.ServicerContext) -> None:
        self._context = context
        # The context is a Cython object, and has no attribute through which Python sees its call.
        (self._call,) = (
            one for one in gc.get_referents(context) if isinstance(one, cygrpc.RPCState)
        )
        self._loop = asyncio.get_running_loop()

    async def serve(self, reply_to: Callable[[bytes], Awaitable[bytes]]) -> None:
        """Answer each request, until the client ends the stream or leaves.

        A request is taken only once the last reply is sent, so flow control stalls a client that
        sends without reading.
        """
        try:
            await self._context.send_initial_metadata(())
        except cygrpc.InternalError:
            return
        request = await self._context.read()
        while isinstance(request, bytes):
            # An idle stream should not hold on to its last request.
            reply, request = await reply_to(request), None
            request = await _exchange(self._call, reply, self._loop)


async def _exchange(call: Any, message: bytes, loop: asyncio.AbstractEventLoop) -> bytes | None:
    """Send `message` and receive the next one. None if the stream has ended."""
    receive = cygrpc.ReceiveMessageOperation(0)
    try:
        await cygrpc.execute_batch(call, (cygrpc.SendMessageOperation(message, 0), receive), loop)
    except cygrpc.InternalError:
        return None
    return receive.message()
