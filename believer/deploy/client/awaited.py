"""The asyncio client: the interface of `believer.deploy.client.agent`, with its calls awaited.

async with connect_async("127.0.0.1:50051") as agent, agent.session(seed=0) as session:
    action = await session.act(observation)
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar, Unpack

import grpc

from believer.deploy.client.connection import (
    CLOSE_SECONDS,
    FAILURES,
    STEPS_METHOD,
    Connection,
    ConnectOptions,
    agent_closed,
    choose_model,
    parse_reply,
)
from believer.deploy.client.conversation import Conversation, open_request
from believer.deploy.client.watchdog import Watchdog
from believer.deploy.errors import ServingError
from believer.deploy.files import read_spec
from believer.deploy.stream import AsyncStream
from believer.spec import ModelSpec
from believer.v1 import agent_pb2 as pb
from believer.v1.agent_pb2_grpc import AgentStub

Opened = TypeVar("Opened", "AsyncAgent", "AsyncSession", "AsyncVectorSession")


class Opening(Generic[Opened]):
    """Something being opened. Await it and close it yourself, or use it in `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, Opened]) -> None:
        self._opening: Coroutine[Any, Any, Opened] = opening

    def __await__(self) -> Generator[Any, None, Opened]:
        return self._opening.__await__()

    async def __aenter__(self) -> Opened:
        self._opened: Opened = await self._opening
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.close()


def connect_async(address: str, **options: Unpack[ConnectOptions]) -> "Opening[AsyncAgent]":
    """Like `connect`, for asyncio. Tasks may share an agent, but not a session."""
    return Opening(AsyncAgent._connect(Connection(address, **options)))


class AsyncAgent:
    spec: ModelSpec
    _model_name: str

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._channel = connection.channel(grpc.aio)
        self._stub = AgentStub(self._channel)
        self._idle: list[AsyncStream] = []
        self._watchdog = Watchdog(self)
        self._closed = False

    @classmethod
    async def _connect(cls, connection: Connection) -> Self:
        agent = cls(connection)
        try:
            described = await agent._call(
                agent._stub.Describe, pb.DescribeRequest(), connection.connect_timeout
            )
            model = choose_model(described, connection.model)
            agent.spec, agent._model_name = read_spec(model.spec_json), model.name
        except BaseException:
            await agent.close()
            raise
        return agent

    def session(
        self, seed: int | None = None, *, most_likely: bool = False, belief: bool = False
    ) -> "Opening[AsyncSession]":
        """See `Agent.session`."""
        request = open_request(self._model_name, 1, seed, most_likely)
        return Opening(AsyncSession._open(self, request, belief))

    def vector_session(
        self,
        lanes: int,
        seed: int | None = None,
        *,
        most_likely: bool = False,
        belief: bool = False,
    ) -> "Opening[AsyncVectorSession]":
        """See `Agent.vector_session`."""
        request = open_request(self._model_name, lanes, seed, most_likely)
        return Opening(AsyncVectorSession._open(self, request, belief))

    async def close(self) -> None:
        self._closed = True
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await asyncio.gather(*(stream.end() for stream in self._idle))
        self._drop_idle_streams()
        self._watchdog.stop()
        await self._channel.close()

    async def _call(self, method: Callable[..., Any], request: Any, timeout: float | None) -> Any:
        attempts = self._connection.attempts(timeout)
        metadata = self._connection.metadata
        while not self._closed:
            try:
                return await method(request, timeout=attempts.remaining(), metadata=metadata)
            except FAILURES as failure:
                await asyncio.sleep(attempts.pause_after(failure))
        raise agent_closed()

    async def _step(self, request: bytes, timeout: float | None) -> pb.StepReply:
        attempts = self._connection.attempts(timeout)
        while not self._closed:
            try:
                return parse_reply(await self._exchange(request, attempts.deadline))
            except FAILURES as failure:
                self._drop_idle_streams()  # They share the connection that failed.
                await asyncio.sleep(attempts.pause_after(failure))
        raise agent_closed()

    def _drop_idle_streams(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _exchange(self, request: bytes, deadline: float) -> bytes | None:
        if self._idle:
            stream = self._idle.pop()
        else:
            stream = AsyncStream(self._channel, STEPS_METHOD, self._connection.metadata)
        reply = None
        self._watchdog.watch(stream, deadline)
        try:
            reply = await stream.exchange(request)
            return reply
        finally:
            if self._watchdog.release(stream) and reply is not None:
                self._idle.append(stream)
            else:
                stream.close()


class _AwaitedSession(Conversation):
    def __init__(self, agent: AsyncAgent, opened: pb.OpenReply, with_belief: bool) -> None:
        super().__init__(opened, with_belief)
        self._agent = agent

    @classmethod
    async def _open(cls, agent: AsyncAgent, request: pb.OpenRequest, with_belief: bool) -> Self:
        return cls(agent, await agent._call(agent._stub.OpenSession, request, None), with_belief)

    async def settle(self, timeout: float | None = None) -> Any:
        """Send the pending step again and return its action. The step counts once."""
        return self._receive(await self._agent._step(self._unanswered(), timeout))

    async def close(self) -> None:
        """Free the session's lanes. If the server cannot be told, they expire there."""
        if not self._closed:
            self._closed = True
            request = pb.CloseRequest(session_id=self.id)
            with suppress(ServingError):
                await self._agent._call(self._agent._stub.CloseSession, request, CLOSE_SECONDS)


class AsyncSession(_AwaitedSession):
    _single = True

    async def act(
        self,
        observation: Any,
        *,
        executed: Any = None,
        mask: Any = None,
        timeout: float | None = None,
    ) -> Any:
        """See `Session.act`. Cancelling the call leaves its step pending, as a timeout does."""
        for request in self._plan(observation, None, None, executed, mask):
            action = self._receive(await self._agent._step(request, timeout))
        return action


class AsyncVectorSession(_AwaitedSession):
    _single = False

    async def act(
        self,
        observations: Any,
        *,
        first: Any = None,
        lanes: Any = None,
        executed: Any = None,
        mask: Any = None,
        timeout: float | None = None,
    ) -> Any:
        """See `VectorSession.act`."""
        for request in self._plan(observations, first, lanes, executed, mask):
            actions = self._receive(await self._agent._step(request, timeout))
        return actions
