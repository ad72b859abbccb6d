"""The blocking client.

A session belongs to no stream. Each step borrows an idle one from the agent, so a client holds
as many streams as it has threads stepping at once, however many sessions it has open.

The caller waits on a queue or a future, and never inside gRPC. So a timeout holds whatever has
become of gRPC's threads, and Ctrl-C cannot leave a call half done.
"""

import os
import queue
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Unpack

import grpc
import numpy as np

from believer.deploy.client.agent import Agent
from believer.deploy.client.attempts import FAILURES, stream_ended
from believer.deploy.client.connection import (
    CLOSE_SECONDS,
    Connection,
    ConnectOptions,
    Replica,
    agent_closed,
    choose_model,
    restoring,
)
from believer.deploy.client.conversation import Conversation
from believer.deploy.files import read_spec
from believer.deploy.network import SMALL_BYTES
from believer.deploy.session.snapshot import Snapshot
from believer.deploy.session.step import Step
from believer.v1 import agent_pb2 as pb

_agents: weakref.WeakSet[RemoteAgent] = weakref.WeakSet()
_inherited: list[Any] = []  # A forked child must neither use nor close its parent's channels.


def connect(address: str, **options: Unpack[ConnectOptions]) -> Agent:
    """An agent on the server at `host:port`, or `host:port/model`. See `ConnectOptions`.

    Replicas that share a store can be listed as `host:port,host:port`.
    """
    return RemoteAgent(Connection(address, **options))


class Stream:
    """A `Steps` call that one thread at a time may use."""

    def __init__(self, replica: Replica) -> None:
        requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        started: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def send() -> Iterator[bytes]:
            # gRPC runs this in a thread of its own, which also asks for each reply.
            call = started.get()
            with suppress(grpc.RpcError, StopIteration):
                for request in iter(requests.get, None):
                    yield request
                    next(call)

        def receive(reply: bytes) -> bytes:
            replies.put(reply)  # Straight from the thread that read it, saving a hand-over.
            return reply

        def end(call: object) -> None:
            requests.put(None)
            replies.put(None)

        self._requests, self._replies = requests, replies
        self._call = replica.stream("Steps", send(), response_deserializer=receive)
        started.put(self._call)
        self._call.add_done_callback(end)
        self.close = weakref.finalize(self, self._call.cancel)

    def exchange(self, request: bytes, seconds: float) -> bytes:
        self._requests.put(request)
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise TimeoutError from None
        if reply is None:
            raise stream_ended(self._call.code(), self._call.details())
        return reply


class RemoteAgent(Agent):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._replicas: list[Replica] = []  # Made on first use, in each process.
        self._closed = False
        _agents.add(self)
        try:
            described = self._call("Describe", pb.DescribeRequest, connection.connect_timeout)
            model = choose_model(described, connection.model)
            self.spec, self._model_name = read_spec(model.spec_json), model.name
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed = True
        for replica in self._replicas:
            replica.drop_idle_streams()
            replica.channel.close()

    def _open(self, start: pb.OpenRequest | Snapshot) -> pb.OpenReply:
        if isinstance(start, Snapshot):
            return self._call("RestoreSession", lambda: restoring(start, self._model_name), None)
        return self._call("OpenSession", lambda: start, None)

    def _save(self, session_id: str, timeout: float | None) -> Snapshot:
        def fetch(replica: Replica, seconds: float) -> bytes:
            request = pb.SaveRequest(session_id=session_id)
            return b"".join(part.data for part in replica.call("SaveSession", request, seconds))

        return Snapshot.read(self._retry(fetch, timeout))

    def _close(self, session_id: str) -> None:
        self._call("CloseSession", lambda: pb.CloseRequest(session_id=session_id), CLOSE_SECONDS)

    def _step(self, session: Conversation, step: Step, timeout: float | None) -> list[np.ndarray]:
        request = session._request(step)

        def exchange(replica: Replica, seconds: float) -> list[np.ndarray]:
            if len(request) > SMALL_BYTES:
                call = replica.large_step.future(request, **replica.options(seconds, len(request)))
                return session._results(call.result(seconds))
            stream = replica.idle_stream("Steps") or Stream(replica)
            try:
                reply = stream.exchange(request, seconds)
            except BaseException:
                stream.close()  # Its late reply would go to another step.
                raise
            replica.idle["Steps"].append(stream)
            return session._results(reply)

        return self._retry(exchange, timeout)

    def _call(self, method: str, request: Callable[[], Any], timeout: float | None) -> Any:
        def call(replica: Replica, seconds: float) -> Any:
            start = getattr(replica.stub, method).future
            return start(request(), **replica.options(seconds)).result(seconds)

        return self._retry(call, timeout)

    def _retry(self, attempt: Callable[[Replica, float], Any], timeout: float | None) -> Any:
        attempts = self._connection.attempts(timeout)
        while not self._closed:
            self._replicas = replicas = self._replicas or self._connection.replicas(grpc)
            replica = replicas[attempts.replica]
            try:
                return attempt(replica, attempts.remaining())
            except FAILURES as failure:
                replica.drop_idle_streams()  # They share the connection that failed.
                time.sleep(attempts.pause_after(failure))
        raise agent_closed()


def _before_fork() -> None:
    # gRPC prepares for a fork only if no thread is inside it, and an open stream keeps one there.
    replicas = [
        replica for agent in _agents for replica in agent._replicas if replica.idle["Steps"]
    ]
    for replica in replicas:
        replica.drop_idle_streams()
    if replicas:
        time.sleep(0.02)  # gRPC gives no sign of when that thread has left.


def _in_forked_child() -> None:
    for agent in _agents:
        _inherited.append(agent._replicas)
        agent._replicas = []


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
