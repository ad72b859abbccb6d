"""How the blocking and asyncio clients reach a server."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict, Unpack

import grpc

from believer.deploy.client.attempts import Attempts, Route
from believer.deploy.errors import InvalidRequest, ServingError
from believer.deploy.network import (
    KEEPALIVE_OPTIONS,
    SIZE_KEY,
    SMALL_BYTES,
    choose_name,
    is_loopback,
    read_authorities,
    read_identity,
    read_token,
    split_address,
)
from believer.deploy.session.snapshot import Snapshot
from believer.errors import BelieverError
from believer.v1 import agent_pb2 as pb
from believer.v1.agent_pb2_grpc import AgentStub

SCHEME = "grpc://"
CLOSE_SECONDS = 1.0  # A session expires by itself, so closing it is not worth a long wait.
_CHANNEL_OPTIONS = [
    *KEEPALIVE_OPTIONS,
    ("grpc.enable_retries", 0),  # Steps are resent here, where their numbers are known.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.max_receive_message_length", 256 * 2**20),
    # A shared pool would make a new client wait out the backoff of an older one.
    ("grpc.use_local_subchannel_pool", 1),
]
# Despite its name, this is how long to wait for a connection: a silent replica is passed over.
_LISTED_OPTIONS = [("grpc.min_reconnect_backoff_ms", 1000)]


class ConnectOptions(TypedDict, total=False):
    """How to reach a server.

    Attributes:
        model: Which of the server's models to use. Needed if it has several.
        timeout: Seconds that a call may take, reconnection included. 10 by default.
        connect_timeout: Seconds to keep trying to reach the server at first. 3 by default.
        tls: Use TLS, trusting the usual public authorities. Implied by `tls_ca` and `tls_cert`.
        tls_ca: A PEM file of the authorities to trust instead.
        tls_cert, tls_key: PEM files that identify this client, for mutual TLS.
        token: A bearer token. By default, the contents of `token_file`, or else $BELIEVER_TOKEN.
    """

    model: str | None
    timeout: float
    connect_timeout: float
    tls: bool
    tls_ca: str | Path | None
    tls_cert: str | Path | None
    tls_key: str | Path | None
    token: str | None
    token_file: str | Path | None


class Connection:
    """A server's address and the settings for calling it."""

    def __init__(self, address: str, **options: Unpack[ConnectOptions]) -> None:
        if unknown := options.keys() - ConnectOptions.__annotations__.keys():
            raise TypeError(f"unknown connection options: {', '.join(sorted(unknown))}")
        listed, _, named = address.removeprefix(SCHEME).partition("/")
        self._route = Route([part.strip() for part in listed.split(",")])
        self._hosts = [split_address(part)[0] for part in self._route.addresses]
        self.model = options.get("model") or named
        self.timeout = checked_timeout(options.get("timeout", 10.0))
        self.connect_timeout = checked_timeout(options.get("connect_timeout", 3.0))
        self._credentials = _credentials(options)
        token = read_token(options.get("token_file"), options.get("token"))
        if token and not self._credentials and not all(map(is_loopback, self._hosts)):
            raise BelieverError(f"refusing to send a token to {listed} without TLS")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()

    def replicas(self, api: ModuleType) -> list[Replica]:
        """With channels from `grpc` or `grpc.aio`, which connect only when they are used.

        Each has its own, so that its certificate is checked against its own address.
        """
        replicas = []
        for address, host in zip(self._route.addresses, self._hosts, strict=True):
            options = _CHANNEL_OPTIONS + (_LISTED_OPTIONS if len(self._hosts) > 1 else [])
            if is_loopback(host) or host in ("0.0.0.0", "::"):
                # gRPC would send even these through $https_proxy, and a plain token with them.
                options.append(("grpc.enable_http_proxy", 0))
            if self._credentials:
                channel = api.secure_channel(address, self._credentials, options)
            else:
                channel = api.insecure_channel(address, options)
            replicas.append(Replica(channel, self.metadata))
        return replicas

    def attempts(self, timeout: float | None) -> Attempts:
        return Attempts(self._route, self.timeout if timeout is None else timeout)


class Replica:
    """A channel to one address, and its streams that no step is using."""

    def __init__(self, channel: Any, metadata: Any) -> None:
        self.channel = channel
        self.stub = AgentStub(channel)
        self._metadata = metadata
        self.idle: dict[str, list[Any]] = {"Steps": [], "Bundles": []}
        # A large step is a call of its own, so that the server can refuse it before it is sent.
        self.large_step = channel.unary_unary("/believer.v1.Agent/Step")

    def options(self, seconds: float | None, size: int = SMALL_BYTES) -> dict[str, Any]:
        """For a call whose requests have at most `size` bytes."""
        return {"timeout": seconds, "metadata": (*self._metadata, (SIZE_KEY, str(size)))}

    def call(self, method: str, request: Any, seconds: float) -> Any:
        return getattr(self.stub, method)(request, **self.options(seconds))

    def stream(
        self, method: str, requests: Iterator[bytes] | None = None, **coding: Callable
    ) -> Any:
        """A new stream for small steps, of bytes in both directions."""
        start = self.channel.stream_stream(f"/believer.v1.Agent/{method}", **coding)
        return start(requests, **self.options(None))

    def idle_stream(self, method: str) -> Any:
        try:
            return self.idle[method].pop()
        except IndexError:  # Other threads pop too, so a length check could go stale.
            return None

    def drop_idle_streams(self) -> None:
        for method in self.idle:
            while stream := self.idle_stream(method):
                stream.close()


def restoring(snapshot: Snapshot, model: str) -> Iterator[pb.SnapshotPart]:
    yield pb.SnapshotPart(model=model)
    for data in snapshot.parts():
        yield pb.SnapshotPart(data=data)


def agent_closed() -> ServingError:
    return ServingError("the agent is closed: connect again")


def choose_model(described: pb.DescribeReply, name: str) -> pb.Model:
    models = {model.name: model for model in described.models}
    return models[choose_name(models, name)]


def checked_timeout[Seconds: float | None](seconds: Seconds) -> Seconds:
    if seconds is not None and not 0 < seconds < math.inf:
        raise InvalidRequest(f"a timeout is a positive, finite number of seconds, got {seconds}")
    return seconds


def _credentials(options: ConnectOptions) -> grpc.ChannelCredentials | None:
    identity = read_identity(options.get("tls_cert"), options.get("tls_key"))
    authorities = options.get("tls_ca")
    if not (options.get("tls") or authorities or identity):
        return None
    roots = read_authorities(authorities) if authorities else None
    return grpc.ssl_channel_credentials(roots, *(identity or ()))
