"""What both ends of a connection need: addresses, credentials and the names of models."""

import ipaddress
import os
import ssl
from collections.abc import Iterable
from pathlib import Path

from believer.deploy.errors import InvalidRequest, NotFound
from believer.errors import BelieverError

TOKEN_VARIABLE = "BELIEVER_TOKEN"
SIZE_KEY = "believer-bytes"  # In a call's metadata: how large its requests are at most.
SMALL_BYTES = 2**16  # A server reads a message up to this size without making room for it.
KEEPALIVE_OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise BelieverError(f"expected an address like 127.0.0.1:50051, got {address!r}")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_token(file: str | Path | None, given: str | None = None) -> str | None:
    """The token that was given, or else the one in `file`, or else the environment's."""
    if given is None:
        given = Path(file).read_text("latin-1") if file else os.environ.get(TOKEN_VARIABLE) or None
    if given is None:
        return None
    token = given.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise BelieverError("a token must be one line of printable ASCII, and not empty")
    return token


def read_authorities(file: str | Path) -> bytes:
    """A PEM file of certificates. gRPC would accept a bad one, and then fail every handshake."""
    content = Path(file).read_bytes()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
    except ssl.SSLError:
        raise BelieverError(f"{file} holds no PEM certificate") from None
    return content


def read_identity(cert: str | Path | None, key: str | Path | None) -> tuple[bytes, bytes] | None:
    """A private key and its certificate chain, checked to be a pair."""
    if not cert and not key:
        return None
    if not cert or not key:
        raise BelieverError("a TLS certificate and its key go together: give both")
    identity = Path(key).read_bytes(), Path(cert).read_bytes()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise BelieverError(
            f"{cert} and {key} are not a PEM certificate and its unencrypted key"
        ) from None
    return identity


def choose_name(available: Iterable[str], name: str) -> str:
    """Which model a request for `name` means. An empty name means the only one."""
    names = list(available)
    if name in names:
        return name
    if name:
        raise NotFound(f"the server has no model {name[:80]!r}: it has {', '.join(names)}")
    if len(names) != 1:
        raise InvalidRequest(f"the server has several models: name one of {', '.join(names)}")
    return names[0]
