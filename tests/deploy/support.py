"""What the deployment tests share: raw gRPC calls, an undisturbed run, and a faulty network."""

import os
import shutil
import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from believer.deploy import load
from believer.v1 import agent_pb2 as pb
from believer.v1.agent_pb2_grpc import AgentStub

ROOT = Path(__file__).parents[2]
METRICS = ("--metrics-address", "127.0.0.1:0")


def require(program, found=None):
    """Skip the test if a program is missing, except in CI."""
    if not (shutil.which(program) if found is None else found):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def readings(*leading, seed=0):
    """Observations for the default test model."""
    return np.random.default_rng(seed).uniform(-1, 1, (*leading, 4)).astype(np.float32)


def undisturbed(model, observations, seed=0):
    """The actions of one episode, played alone in this process."""
    with load(model) as agent, agent.session(seed) as session:
        return np.array([session.act(observation) for observation in observations])


def assert_same(actions, expected):
    """Equal up to the rounding that batching may change."""
    assert np.shape(actions) == np.shape(expected)
    np.testing.assert_allclose(actions, expected, atol=1e-5)


def replace_file(path, content):
    path.with_suffix(".new").write_bytes(content)
    path.with_suffix(".new").replace(path)


def is_healthy(address, service="believer.v1.Agent"):
    with grpc.insecure_channel(address) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=10)
    return reply.status == reply.SERVING


@contextmanager
def frozen(process):
    """The process keeps its connections and answers nothing."""
    process.popen.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: psutil.Process(process.popen.pid).status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.popen.send_signal(signal.SIGCONT)


@contextmanager
def refused(code, match=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code
    assert match in caught.value.details()


def step_request(session_id, step, observation, **fields):
    tensor = pb.Tensor(data=np.asarray(observation, np.float32).tobytes())
    return pb.StepRequest(session_id=session_id, step=step, observation=[tensor], **fields)


def action_of(reply):
    assert not reply.HasField("error"), reply.error
    return np.frombuffer(reply.action.data, np.float32)


class Raw(AgentStub):
    """The generated stub, with nothing of our client."""

    def __init__(self, address, options=()):
        self.channel = grpc.insecure_channel(address, options)
        super().__init__(self.channel)

    def open(self, seed=0, **fields):
        return self.OpenSession(pb.OpenRequest(seed=seed, **fields)).session_id

    def act(self, *arguments, **fields):
        return action_of(self.Step(step_request(*arguments, **fields)))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.channel.close()


class Blocking:
    """Drives an asyncio agent or session from a blocking test, so both clients share each test."""

    def __init__(self, runner, inner):
        self._runner, self._inner = runner, inner

    def __getattr__(self, name):
        value = getattr(self._inner, name)
        if name not in ("session", "vector_session", "act", "settle", "snapshot", "close"):
            return value

        async def call(*arguments, **options):
            result = await value(*arguments, **options)
            return Blocking(self._runner, result) if name.endswith("session") else result

        return lambda *arguments, **options: self._runner.run(call(*arguments, **options))


class Relay:
    """A TCP relay to a test's server that can lose a reply, and its connection with it."""

    def __init__(self, address):
        host, port = address.split(":")
        self._upstream = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.lose = None  # The connection is cut when the server next sends these bytes.
        self.exactly = False  # Only when it sends them alone.
        self.losses = 0
        self.after_loss = lambda: None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = (
                    self._listener.accept()[0],
                    socket.create_connection(self._upstream),
                )
                for ends in (client, server, False), (server, client, True):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, from_server):
        with source, suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if (
                    from_server
                    and self.lose
                    and (self.lose == data if self.exactly else self.lose in data)
                ):
                    self.lose = None
                    self.losses += 1
                    self.after_loss()
                    break
                sink.sendall(data)
            source.shutdown(socket.SHUT_RDWR)
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
