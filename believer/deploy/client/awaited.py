"""The asyncio client: the interface of `believer.deploy.client.agent`, with its calls awaited.

async with connect_async("127.0.0.1:50051") as agent, agent.session(seed=0) as session:
    action = await session.act(observation)
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, Self, Unpack

import grpc
import numpy as np

from believer.deploy.client.async_streams import MAX_BUNDLED_BYTES, Bundle, exchange
from believer.deploy.client.attempts import FAILURES
from believer.deploy.client.connection import (
    CLOSE_SECONDS,
    Connection,
    ConnectOptions,
    Replica,
    agent_closed,
    checked_timeout,
    choose_model,
    restoring,
)
from believer.deploy.client.conversation import Conversation, opening
from believer.deploy.errors import ServingError
from believer.deploy.files import read_spec
from believer.deploy.network import SMALL_BYTES
from believer.deploy.session.snapshot import Snapshot
from believer.deploy.session.step import Step
from believer.spec import ModelSpec
from believer.v1 import agent_pb2 as pb


class Opening[Opened: (AsyncAgent, AsyncSession, AsyncVectorSession)]:
    """Something being opened. Await it and close it yourself, or use it in `async with`."""

    def __init__(self, work: Coroutine[Any, Any, Opened]) -> None:
        self._opening: Coroutine[Any, Any, Opened] = work

    def __await__(self) -> Generator[Any, None, Opened]:
        return self._opening.__await__()

    async def __aenter__(self) -> Opened:
        self._opened: Opened = await self._opening
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.close()


def connect_async(address: str, **options: Unpack[ConnectOptions]) -> Opening[AsyncAgent]:
    """Like `connect`, for asyncio. Tasks may share an agent, but not a session."""
    return Opening(AsyncAgent._connect(Connection(address, **options)))


class AsyncAgent:
    spec: ModelSpec
    _model_name: str

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._replicas = connection.replicas(grpc.aio)
        self._process = os.getpid()
        self._closed = False
        self._calls = 0  # Under way.
        self._bundle: Bundle | None = None

    @classmethod
    async def _connect(cls, connection: Connection) -> Self:
        agent = cls(connection)
        try:
            described = await agent._call(
                "Describe", pb.DescribeRequest, connection.connect_timeout
            )
            model = choose_model(described, connection.model)
            agent.spec, agent._model_name = read_spec(model.spec_json), model.name
        except BaseException:
            await agent.close()
            raise
        return agent

    def session(
        self,
        seed: int | None = None,
        *,
        most_likely: bool = False,
        belief: bool = False,
        restore: bytes | None = None,
    ) -> Opening[AsyncSession]:
        """See `Agent.session`."""
        start = opening(self._model_name, 1, seed, most_likely, restore)
        return Opening(AsyncSession._open(self, start, belief))

    def vector_session(
        self,
        lanes: int | None = None,
        seed: int | None = None,
        *,
        most_likely: bool = False,
        belief: bool = False,
        restore: bytes | None = None,
    ) -> Opening[AsyncVectorSession]:
        """See `Agent.vector_session`."""
        start = opening(self._model_name, lanes, seed, most_likely, restore)
        return Opening(AsyncVectorSession._open(self, start, belief))

    async def close(self) -> None:
        self._closed = True
        if os.getpid() != self._process:
            return
        for replica in self._replicas:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    idle = [stream for streams in replica.idle.values() for stream in streams]
                    await asyncio.gather(*(stream.end() for stream in idle))
            replica.drop_idle_streams()
            await replica.channel.close()

    async def _open(self, start: pb.OpenRequest | Snapshot) -> pb.OpenReply:
        if isinstance(start, Snapshot):
            return await self._call(
                "RestoreSession", lambda: restoring(start, self._model_name), None
            )
        return await self._call("OpenSession", lambda: start, None)

    async def _save(self, session_id: str, timeout: float | None) -> Snapshot:
        async def fetch(replica: Replica, seconds: float) -> bytes:
            parts = replica.call("SaveSession", pb.SaveRequest(session_id=session_id), seconds)
            return b"".join([part.data async for part in parts])

        return Snapshot.read(await self._retry(fetch, timeout))

    def _step(
        self, session: Conversation, step: Step, timeout: float | None
    ) -> Awaitable[list[np.ndarray]]:
        request = session._request(step)

        async def attempt(replica: Replica, seconds: float) -> list[np.ndarray]:
            if len(request) > SMALL_BYTES:
                reply = replica.large_step(request, **replica.options(seconds, len(request)))
            elif self._calls > 1 and session._bundles and len(request) <= MAX_BUNDLED_BYTES:
                if not (self._bundle and self._bundle.takes(replica, request)):
                    self._bundle = Bundle(replica, session._max_message_bytes)
                reply = self._bundle.exchange(request)
            else:
                reply = exchange(replica, "Steps", request)
            return session._results(await reply)

        return self._retry(attempt, timeout)

    async def _call(self, method: str, request: Callable[[], Any], timeout: float | None) -> Any:
        return await self._retry(
            lambda replica, seconds: replica.call(method, request(), seconds), timeout
        )

    async def _retry(
        self, attempt: Callable[[Replica, float], Awaitable[Any]], timeout: float | None
    ) -> Any:
        if os.getpid() != self._process:
            raise ServingError("an asyncio agent does not survive a fork: use `connect` here")
        attempts = self._connection.attempts(timeout)
        while not self._closed:
            replica, seconds = self._replicas[attempts.replica], attempts.remaining()
            self._calls += 1
            try:
                async with asyncio.timeout(seconds):
                    return await attempt(replica, seconds)
            except FAILURES as failure:
                replica.drop_idle_streams()  # They share the connection that failed.
                await asyncio.sleep(attempts.pause_after(failure))
            except asyncio.CancelledError:
                # gRPC raises this in the calls of a channel that another task has closed.
                if not self._closed or asyncio.current_task().cancelling():
                    raise
            finally:
                self._calls -= 1
        raise agent_closed()


class _AwaitedSession(Conversation):
    _agent: AsyncAgent

    @classmethod
    async def _open(
        cls, agent: AsyncAgent, start: pb.OpenRequest | Snapshot, with_belief: bool
    ) -> Self:
        session = cls(await agent._open(start), with_belief)
        session._agent = agent
        return session

    async def settle(self, timeout: float | None = None) -> Any:
        """Send the pending step again and return its action. The step counts once."""
        return await self._take(self._unanswered(), timeout)

    async def snapshot(self, timeout: float | None = None) -> bytes:
        """See `Session.snapshot`."""
        self._check_can_save()
        return self._finish_snapshot(await self._agent._save(self.id, checked_timeout(timeout)))

    async def close(self) -> None:
        """Free the session's lanes. If the server cannot be told, they expire there."""
        if self._mark_closed():
            request = pb.CloseRequest(session_id=self.id)
            with suppress(ServingError):
                await self._agent._call("CloseSession", lambda: request, CLOSE_SECONDS)

    async def _take(self, step: Step, timeout: float | None) -> Any:
        checked_timeout(timeout)
        try:
            if self._pending is not None and self._pending is not step:
                await self._agent._step(self, self._pending, timeout)
            self._begin(step)
            return self._accept(await self._agent._step(self, step, timeout))
        except BaseException as error:
            self._fail(step, error)
            raise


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
        return await self._take(self._prepare(observation, None, None, executed, mask), timeout)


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
        return await self._take(self._prepare(observations, first, lanes, executed, mask), timeout)
