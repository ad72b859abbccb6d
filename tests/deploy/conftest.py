import asyncio
from contextlib import contextmanager

import pytest

from believer.deploy import connect, connect_async, open_target
from benchmarks.serving.processes import Believer, Certificates, Redis
from tests.deploy.models import build
from tests.deploy.support import METRICS, Blocking, Raw, require


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "agent.onnx"
    path.write_bytes(build())
    return path


@pytest.fixture(scope="session")
def server(model):
    with Believer(model, *METRICS) as server:
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture
def raw(server):
    with Raw(server.address) as raw:
        yield raw


@pytest.fixture(params=["in process", "served"])
def agent(request, model):
    served = request.param == "served"
    with open_target(request.getfixturevalue("server").target if served else model) as agent:
        yield agent


@pytest.fixture(params=["blocking", "asyncio"])
def client(request):
    @contextmanager
    def connect_through_asyncio(address, **options):
        async def opened():
            return await connect_async(address, **options)

        with asyncio.Runner() as runner:
            agent = Blocking(runner, runner.run(opened()))
            yield agent
            agent.close()

    return connect if request.param == "blocking" else connect_through_asyncio


@pytest.fixture(params=["memory", "redis"])
def store(request):
    """A server's options for each kind of store."""
    if request.param == "memory":
        return ()
    return "--store", request.getfixturevalue("redis_server").url


@pytest.fixture
def redis_server():
    require("redis-server")
    with Redis() as redis:
        yield redis


@pytest.fixture(scope="session")
def replicas(model):
    """Two servers that share a Redis."""
    require("redis-server")
    with (
        Redis() as redis,
        Believer(model, "--store", redis.url) as one,
        Believer(model, "--store", redis.url) as other,
    ):
        yield one, other
        assert "Traceback" not in one.log() + other.log()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))
