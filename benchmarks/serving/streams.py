"""Times bare gRPC streams, with the loops that `believer bench` uses."""

import asyncio
import queue
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

import grpc
import numpy as np

from believer.deploy import connect
from believer.deploy.bench import (
    EPISODE_TICKS,
    Result,
    sample_observation,
    time_calls,
    time_streams,
)
from believer.deploy.event_loop import run
from believer.spec import ModelSpec
from believer.v1 import agent_pb2 as pb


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
            result = await time_streams(
                list(map(ticker, streams, dialogues, strict=True)), seconds, lanes
            )
            for stream in streams:
                await stream.done_writing()
                await stream.code()
            return result

    return run(measure())


class StepDialogue:
    """Steps one session of `believer serve` through the generated messages alone."""

    def __init__(self, session_id: str, spec: ModelSpec) -> None:
        rng = np.random.default_rng(0)
        self._observations = [sample_observation(spec, (), rng) for _ in range(EPISODE_TICKS)]
        self._request = pb.StepRequest(session_id=session_id, observation=[pb.Tensor()])
        self._action_type = spec.action.dtype

    def requests(self, tick: int) -> list[bytes]:
        self._request.step += 1
        self._request.observation[0].data = self._observations[tick % EPISODE_TICKS].tobytes()
        return [self._request.SerializeToString()]

    def accept(self, reply: bytes) -> np.ndarray:
        message = pb.StepReply.FromString(reply)
        if message.HasField("error"):
            raise RuntimeError(message.error.message)
        return np.frombuffer(message.action.data, self._action_type)


def time_separate_streams(address: str, count: int, seconds: float) -> Result:
    """As Triton is driven, and as separate clients would be: a stream for each session."""
    with connect(address) as agent, ExitStack() as stack:
        sessions = [stack.enter_context(agent.session(seed)) for seed in range(count)]
        dialogues = [StepDialogue(session.id, agent.spec) for session in sessions]
        return time_asyncio(address, "/believer.v1.Agent/Steps", dialogues, seconds)
