"""Decides when a call's request is read.

Once a read is asked for, gRPC buffers the whole message, and nothing tells its size beforehand.
Until then, flow control leaves all but its first bytes with the client. So a request that may be
large takes its turn, and one whose client has announced its size is charged before it is read.
"""

import asyncio
import math
import time

import grpc

from believer.deploy.network import SIZE_KEY, SMALL_BYTES
from believer.deploy.server.budget import MODEST_BYTES, Ticket

_PATIENCE_SECONDS = 1.0  # A call that has sent nothing by then is idle, and must not block others.
# gRPC copies a request on the event loop, so even those that have room should not end together.
_SPACING_SECONDS = 0.02
_REMEMBERED_PEERS = 4096


class Intake:
    def __init__(self, max_message_bytes: int) -> None:
        self._max_message_bytes = max_message_bytes
        self._heavy_peers: dict[str, None] = {}  # Connections that have sent a large request.
        self._last_large = -math.inf
        self._announced_gate = asyncio.Semaphore()
        # Streams may idle before their first request, and heavy peers are slow to read, so each
        # kind of call waits only for its own kind.
        self._gates = {
            (may_idle, heavy): asyncio.Semaphore(2 if heavy else 4)
            for may_idle in (False, True)
            for heavy in (False, True)
        }

    async def read(
        self, context: grpc.aio.ServicerContext, ticket: Ticket, may_idle: bool = False
    ) -> bytes | None:
        """The call's next request, or None at its end. A large one is charged to `ticket`."""
        announced = _announced(context)
        if announced is None or announced > self._max_message_bytes > SMALL_BYTES:
            payload = await self._read_unknown(context, may_idle)
        else:
            if announced > SMALL_BYTES:
                ticket.need(announced)
            if announced > MODEST_BYTES:
                await self._announced_gate.acquire()
                payload = await _read_holding(context, self._announced_gate, _SPACING_SECONDS)
            else:
                payload = await context.read()
        if payload is grpc.aio.EOF:
            return None
        if len(payload) > SMALL_BYTES:
            ticket.need(len(payload))
        return payload

    async def _read_unknown(self, context: grpc.aio.ServicerContext, may_idle: bool) -> bytes:
        peer = context.peer()
        heavy = peer in self._heavy_peers
        gate = self._gates[may_idle, heavy]
        if not await self._enter(gate):
            payload = await context.read()
        elif heavy or peer not in self._heavy_peers:
            payload = await _read_holding(context, gate, _PATIENCE_SECONDS)
        else:  # Its connection has shown itself heavy while this call waited.
            gate.release()
            return await self._read_unknown(context, may_idle)
        if payload is not grpc.aio.EOF and len(payload) > MODEST_BYTES:
            self._last_large = time.monotonic()
            self._heavy_peers[peer] = None
            if len(self._heavy_peers) > _REMEMBERED_PEERS:
                del self._heavy_peers[next(iter(self._heavy_peers))]
        return payload

    async def _enter(self, gate: asyncio.Semaphore) -> bool:
        """Take a place, or go without one if those in front turn out to be idle."""
        if not gate.locked():
            return await gate.acquire()
        place = asyncio.ensure_future(gate.acquire())
        try:
            while not place.done():
                await asyncio.wait([place], timeout=_PATIENCE_SECONDS)
                if time.monotonic() - self._last_large > _PATIENCE_SECONDS:
                    break
        except BaseException:
            if not place.cancel():
                gate.release()
            raise
        return not place.cancel()


async def _read_holding(
    context: grpc.aio.ServicerContext, gate: asyncio.Semaphore, seconds: float
) -> bytes:
    """Read, and give up the place at `gate` on finishing or after `seconds`."""
    held = True

    def leave() -> None:
        nonlocal held
        if held:
            held = False
            gate.release()

    timer = asyncio.get_running_loop().call_later(seconds, leave)
    try:
        return await context.read()
    finally:
        timer.cancel()
        leave()


def _announced(context: grpc.aio.ServicerContext) -> int | None:
    for key, value in context.invocation_metadata() or ():
        if key == SIZE_KEY and value.isdecimal() and len(value) < 20:
            return int(value)
    return None
