"""How the blocking and asyncio clients reach a server, and when they try again."""

import ipaddress
import math
import random
import time
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict, Unpack

import grpc

from believer.deploy.errors import (
    DeadlineExceeded,
    InvalidRequest,
    ServingError,
    Unavailable,
    from_status,
)
from believer.deploy.network import (
    KEEPALIVE_OPTIONS,
    choose_name,
    is_loopback,
    read_authorities,
    read_identity,
    read_token,
    split_address,
)
from believer.errors import BelieverError
from believer.v1 import agent_pb2 as pb

SCHEME = "grpc://"
STEPS_METHOD = "/believer.v1.Agent/Steps"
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
        self.address, _, named = address.removeprefix(SCHEME).partition("/")
        self._hosts = [split_address(part)[0] for part in self.address.split(",")]
        self._target = _target(self.address, self._hosts)
        self.model = options.get("model") or named
        self.timeout = checked_timeout(options.get("timeout", 10.0))
        self.connect_timeout = checked_timeout(options.get("connect_timeout", 3.0))
        self._credentials = _credentials(options)
        token = read_token(options.get("token_file"), options.get("token"))
        if token and not self._credentials and not all(map(is_loopback, self._hosts)):
            raise BelieverError(f"refusing to send a token to {self.address} without TLS")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else None

    def channel(self, api: ModuleType) -> Any:
        """A channel from `grpc` or `grpc.aio`."""
        if self._credentials:
            return api.secure_channel(self._target, self._credentials, _CHANNEL_OPTIONS)
        return api.insecure_channel(self._target, _CHANNEL_OPTIONS)

    def attempts(self, timeout: float | None) -> "Attempts":
        return Attempts(self.address, self.timeout if timeout is None else checked_timeout(timeout))


class Attempts:
    """The tries of one call: it is repeated while the server is unavailable, up to a deadline."""

    __slots__ = ("_address", "_outage", "_pause", "_timeout", "deadline")

    def __init__(self, address: str, timeout: float) -> None:
        self.deadline = time.monotonic() + timeout
        self._address = address
        self._timeout = timeout
        self._pause = 0.0
        self._outage: ServingError | None = None

    def remaining(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)

    def pause_after(self, failure: grpc.RpcError | Unavailable) -> float:
        """Seconds to wait before the next try. Raises a typed error if there should be none."""
        error = self._typed(failure)
        if isinstance(error, DeadlineExceeded):
            raise self._outage or error from None
        if not isinstance(error, Unavailable):
            raise error from None
        self._outage = error
        # The first retry is at once, since an idle stream may simply have been closed. Jitter
        # keeps the clients of a dead replica from returning together.
        pause = self._pause * random.uniform(0.5, 1.0)
        self._pause = min(max(2 * self._pause, 0.02), 0.5)
        if pause >= self.remaining():
            raise error from None
        return pause

    def _typed(self, failure: grpc.RpcError | Unavailable) -> ServingError:
        if isinstance(failure, ServingError):
            return failure
        if not self.remaining():
            return DeadlineExceeded(f"no reply from {self._address} in {self._timeout:g} s")
        code, details = failure.code(), failure.details() or ""
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            if "last error" not in details:
                return Unavailable(f"{self._address} is unavailable: {details}")
            cause = details.rpartition("last error: ")[2].removeprefix("UNKNOWN: ")
            return Unavailable(
                f"cannot reach {self._address} ({cause[:160]}): is `believer serve` running "
                "there, with the same TLS settings?"
            )
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return ServingError(f"{self._address} is a gRPC server, but not `believer serve`")
        return from_status(code.value[0], details)


# What a try can end in that `Attempts.pause_after` has a verdict on.
FAILURES = (grpc.RpcError, Unavailable)


def parse_reply(payload: bytes | None) -> pb.StepReply:
    """The reply in `payload`, unless it says that the step should be sent again."""
    if payload is None:
        raise Unavailable("the server ended the stream")
    reply = pb.StepReply.FromString(payload)
    if reply.HasField("error") and reply.error.code == Unavailable.code.value[0]:
        raise Unavailable(reply.error.message)
    return reply


def agent_closed() -> ServingError:
    return ServingError("the agent is closed: connect again")


def choose_model(described: pb.DescribeReply, name: str) -> pb.Model:
    models = {model.name: model for model in described.models}
    return models[choose_name(models, name)]


def checked_timeout(seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise InvalidRequest(f"a timeout is a positive, finite number of seconds, got {seconds}")
    return seconds


def _credentials(options: ConnectOptions) -> grpc.ChannelCredentials | None:
    identity = read_identity(options.get("tls_cert"), options.get("tls_key"))
    authorities = options.get("tls_ca")
    if not (options.get("tls") or authorities or identity):
        return None
    roots = read_authorities(authorities) if authorities else None
    return grpc.ssl_channel_credentials(roots, *(identity or ()))


def _target(address: str, hosts: list[str]) -> str:
    """gRPC's name for one address, or for a list of replicas that it tries in order."""
    if len(hosts) == 1:
        return address
    try:
        (version,) = {ipaddress.ip_address(host).version for host in hosts}
    except ValueError:
        raise BelieverError(
            "a list of replicas needs IP addresses of one family; a single DNS name may also "
            "resolve to several"
        ) from None
    return f"ipv{version}:{address}"
