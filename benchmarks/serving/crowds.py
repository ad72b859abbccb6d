"""Heavy loads within the default limits. Run as a module, it keeps one up until it is ended."""

import asyncio
import itertools
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import grpc
import numpy as np

from believer.deploy import AsyncAgent, DeadlineExceeded, Overloaded, connect_async
from believer.deploy.bench import sample_observation
from believer.deploy.event_loop import run
from believer.v1 import agent_pb2 as pb

_RETRY_SECONDS = 0.25
Stepper = Callable[[], Awaitable[bool]]  # Sends a step, and says whether it was taken.


class Crowd(NamedTuple):
    model: str
    sessions: int
    lanes: int  # In each session.
    stepping: int  # How many of them are in each step.
    client: str = "ours"  # Or "unary" or "streams", through the generated messages alone.

    async def steppers(self, agent: AsyncAgent, channel: grpc.aio.Channel) -> list[Stepper]:
        observations = sample_observation(agent.spec, (1,), np.random.default_rng(0))
        observations = observations.repeat(self.stepping, 0)
        lanes = None if self.stepping == self.lanes else np.arange(self.stepping)
        sessions = [await agent.vector_session(self.lanes) for _ in range(self.sessions)]
        if self.client == "ours":
            return [_ours(session, observations, lanes) for session in sessions]
        shared = pb.StepRequest(observation=[pb.Tensor(data=observations.tobytes())], lanes=lanes)
        body = shared.SerializeToString()
        return [_generated(channel, self.client, session.id, body) for session in sessions]


def _ours(session, observations: np.ndarray, lanes: np.ndarray | None) -> Stepper:
    async def step() -> bool:
        with suppress(Overloaded, DeadlineExceeded):
            await (session.settle() if session.pending else session.act(observations, lanes=lanes))
        return not session.pending

    return step


def _generated(channel: grpc.aio.Channel, client: str, session_id: str, body: bytes) -> Stepper:
    number, stream = 1, None

    async def exchange(request: bytes) -> bytes:
        nonlocal stream
        if client == "unary":
            return await channel.unary_unary("/believer.v1.Agent/Step")(request)
        stream = stream or channel.stream_stream("/believer.v1.Agent/Steps")()
        await stream.write(request)
        del request
        return await stream.read()

    async def step() -> bool:
        nonlocal number, stream
        head = pb.StepRequest(session_id=session_id, step=number).SerializeToString()
        try:
            taken = not pb.StepReply.FromString(await exchange(head + body)).HasField("error")
        except grpc.RpcError, asyncio.InvalidStateError:
            stream, taken = None, False
        number += taken
        return taken

    return step


async def press(address: str, crowd: Crowd, rounds: int) -> list[int]:
    """Send every session's step at the same moment. Gives how many were taken in each round."""
    async with (
        connect_async(address, model=crowd.model, timeout=60) as agent,
        grpc.aio.insecure_channel(address) as channel,
    ):
        steppers = await crowd.steppers(agent, channel)
        return [sum(await asyncio.gather(*(step() for step in steppers))) for _ in range(rounds)]


async def _keep_up(address: str, crowd: Crowd) -> None:
    async def repeat(step: Stepper) -> None:
        for count in itertools.count():
            if not await step():
                await asyncio.sleep(_RETRY_SECONDS)
            if count == 0 and next(begun) == crowd.sessions // 2:
                print("under way", flush=True)

    begun = itertools.count()
    async with (
        connect_async(address, model=crowd.model) as agent,
        grpc.aio.insecure_channel(address) as channel,
    ):
        await asyncio.gather(*map(repeat, await crowd.steppers(agent, channel)))


if __name__ == "__main__":
    address, model, *sizes, client = sys.argv[1:]
    run(_keep_up(address, Crowd(model, *map(int, sizes), client)))
