"""The blocking client.

A session belongs to no stream. Each step borrows an idle one from the agent, so a client holds
as many streams as it has threads stepping at once, however many sessions it has open.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Unpack

import grpc

from believer.deploy.client.agent import Agent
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
from believer.deploy.client.watchdog import Watchdog
from believer.deploy.files import read_spec
from believer.deploy.stream import Stream
from believer.v1 import agent_pb2 as pb
from believer.v1.agent_pb2_grpc import AgentStub


def connect(address: str, **options: Unpack[ConnectOptions]) -> Agent:
    """An agent on the server at `host:port`, or `host:port/model`. See `ConnectOptions`.

    Replicas that share a store can be listed as `ip:port,ip:port`.
    """
    return RemoteAgent(Connection(address, **options))


class RemoteAgent(Agent):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._channel = connection.channel(grpc)
        self._stub = AgentStub(self._channel)
        self._idle: list[Stream] = []
        self._watchdog = Watchdog(self)
        self._closed = False
        try:
            described = self._call(
                self._stub.Describe, pb.DescribeRequest(), connection.connect_timeout
            )
            model = choose_model(described, connection.model)
            self.spec, self._model_name = read_spec(model.spec_json), model.name
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed = True
        self._drop_idle_streams()
        self._watchdog.stop()
        self._channel.close()

    def _open(self, request: pb.OpenRequest) -> pb.OpenReply:
        return self._call(self._stub.OpenSession, request, None)

    def _close(self, session_id: str) -> None:
        self._call(self._stub.CloseSession, pb.CloseRequest(session_id=session_id), CLOSE_SECONDS)

    def _call(self, method: Callable[..., Any], request: Any, timeout: float | None) -> Any:
        attempts = self._connection.attempts(timeout)
        metadata = self._connection.metadata
        while not self._closed:
            try:
                return method(request, timeout=attempts.remaining(), metadata=metadata)
            except FAILURES as failure:
                time.sleep(attempts.pause_after(failure))
        raise agent_closed()

    def _step(self, request: bytes, timeout: float | None) -> pb.StepReply:
        attempts = self._connection.attempts(timeout)
        while not self._closed:
            try:
                return parse_reply(self._exchange(request, attempts.deadline))
            except FAILURES as failure:
                self._drop_idle_streams()  # They share the connection that failed.
                time.sleep(attempts.pause_after(failure))
        raise agent_closed()

    def _drop_idle_streams(self) -> None:
        with suppress(IndexError):  # Other threads pop too, so a length check could go stale.
            while True:
                self._idle.pop().close()

    def _exchange(self, request: bytes, deadline: float) -> bytes | None:
        try:
            stream = self._idle.pop()
        except IndexError:
            stream = Stream(self._channel, STEPS_METHOD, self._connection.metadata)
        reply = None
        self._watchdog.watch(stream, deadline)
        try:
            reply = stream.exchange(request)
            return reply
        finally:
            # An unanswered stream is never reused: its late reply would go to another step.
            if self._watchdog.release(stream) and reply is not None:
                self._idle.append(stream)
            else:
                stream.close()
