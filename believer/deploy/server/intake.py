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
_REMEMBERED_PEERS = 4096


class Intake:
    def __init__(self, max_message_bytes: int) -> None:
        self._max_message_bytes = max_message_bytes
        self._heavy_peers: dict[str, None] = {}  # Connections that have sent a large request.
        self._last_large = -math.inf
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
        if announced is not None and SMALL_BYTES < announced <= self._max_message_bytes:
            ticket.need(announced)
        if announced is not None and announced <= MODEST_BYTES:
            payload = await context.read()
        else:
            payload = await self._read_in_turn(context, may_idle, heavy=announced is not None)
        if payload is grpc.aio.EOF:
            return None
        if len(payload) > SMALL_BYTES:
            ticket.need(len(payload))
        return payload

    async def _read_in_turn(
        self, context: grpc.aio.ServicerContext, may_idle: bool, heavy: bool
    ) -> bytes:
        peer = context.peer()
        heavy = heavy or peer in self._heavy_peers
        gate = self._gates[may_idle, heavy]
        held = await self._enter(gate)

        def leave() -> None:
            nonlocal held
            if held:
                held = False
                gate.release()

        if not heavy and peer in self._heavy_peers:  # Found out while this call waited.
            leave()
            return await self._read_in_turn(context, may_idle, heavy=True)
        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, leave)
        try:
            payload = await context.read()
        finally:
            timer.cancel()
            leave()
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


def _announced(context: grpc.aio.ServicerContext) -> int | None:
    for key, value in context.invocation_metadata() or ():
        if key == SIZE_KEY and value.isdecimal() and len(value) < 20:
            return int(value)
    return None
