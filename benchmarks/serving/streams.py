"""Times bare gRPC streams, with the loops that `believer bench` uses."""

import asyncio
import queue
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import grpc

from believer.deploy.bench import Result, time_calls, time_streams
from believer.deploy.event_loop import run


class Dialogue(Protocol):
    """What one stream sends in a tick, and what it does with each reply."""

    def requests(self, tick: int) -> Sequence[bytes]: ...

    def accept(self, reply: bytes) -> Any: ...


def time_blocking(address: str, method: str, dialogue: Dialogue, seconds: float) -> Result:
    requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    with grpc.insecure_channel(address) as channel:
        replies = channel.stream_stream(method)(iter(requests.get, None))

        def tick(count: int) -> None:
            (request,) = dialogue.requests(count)
            requests.put(request)
            dialogue.accept(next(replies))

        try:
            return time_calls(tick, seconds)
        finally:
            requests.put(None)
            next(replies, None)


def time_asyncio(
    address: str, method: str, dialogues: Sequence[Dialogue], seconds: float, lanes: int = 1
) -> Result:
    """One stream for each dialogue. A tick sends all its requests before it reads a reply."""

    def ticker(stream: Any, dialogue: Dialogue) -> Callable[[int], Any]:
        async def tick(count: int) -> None:
            requests = dialogue.requests(count)
            for request in requests:
                await stream.write(request)
            for _ in requests:
                dialogue.accept(await stream.read())

        return tick

    async def measure() -> Result:
        async with grpc.aio.insecure_channel(address) as channel:
            streams = []
            for _ in dialogues:  # Triton can crash when many streams open at once.
                streams.append(channel.stream_stream(method)())
                await asyncio.sleep(0.001)
            result = await time_streams(list(map(ticker, streams, dialogues)), seconds, lanes)
            for stream in streams:
                await stream.done_writing()
                await stream.code()
            return result

    return run(measure())
