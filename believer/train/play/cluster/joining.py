"""Joining a Ray cluster, from one of its nodes or from any other machine."""

import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import psutil
import ray

from believer.errors import BelieverError

CONNECT_SECONDS, TRIES = 5, 3
CLIENT_PORT = 10001  # Where a head serves machines that are not nodes, unless it is told otherwise.
# A node that goes down may take an actor's processes first, so their failure is told this late.
DYING_SECONDS = 2.0
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"  # Ray leaves them all visible to work that reserved none.


@contextmanager
def joined(address: str) -> Iterator[None]:
    """A program that has joined a cluster by itself keeps that one, and stays in it."""
    with ExitStack() as leave:
        if not ray.is_initialized():
            leave.callback(ray.shutdown)
            try:
                with _keeping_handler():
                    _connect(_route(address))
            except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                cause = last_line(error) if "Traceback" in str(error) else error
                raise BelieverError(f"cannot join the Ray cluster at {address}: {cause}") from None
        yield


def last_line(error: BaseException) -> str:
    """Ray's errors end with their cause."""
    return (str(error).strip() or repr(error)).splitlines()[-1]


def _connect(address: str) -> None:
    """The process that a head forks for a machine that is not a node sometimes dies at birth."""
    for tries_left in reversed(range(TRIES)):
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            return
        except ConnectionAbortedError:
            if not tries_left:
                raise
            ray.shutdown()


@contextmanager
def _keeping_handler() -> Iterator[None]:
    """Ray would exit on SIGTERM at once, with nothing saved."""
    ours = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if ours is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, ours)


def _route(address: str) -> str:
    """Ray itself would go on trying for minutes where nothing answers, or no node runs here."""
    if address == "auto":
        return address
    host, port = _place(address)
    with socket.create_connection((host, port), CONNECT_SECONDS) as connection:
        head = connection.getpeername()[0]
    if "://" in address or _is_node_of(head, port):
        return address
    try:
        socket.create_connection((host, CLIENT_PORT), CONNECT_SECONDS).close()
    except OSError as error:
        raise ValueError(
            f"this machine is not one of its nodes, and port {CLIENT_PORT}, where a head serves "
            f"other machines, is closed ({error}). Give ray://HOST:PORT if it uses another"
        ) from None
    return f"ray://{address.rpartition(':')[0]}:{CLIENT_PORT}"


def _place(address: str) -> tuple[str, int]:
    place = urlsplit(address if "://" in address else f"//{address}")
    if not (place.hostname and place.port):
        raise ValueError("expected HOST:PORT, ray://HOST:PORT or auto")
    return place.hostname, place.port


def _is_node_of(head: str, port: int) -> bool:
    """Whether a raylet runs here, for the head at this IP address and port."""
    flag = "--gcs-address="
    nodes = (each for each in psutil.process_iter(["name"]) if each.info["name"] == "raylet")
    for node in nodes:
        for word in node.as_dict(["cmdline"])["cmdline"] or ():
            if word.startswith(flag) and (place := _place(word.removeprefix(flag)))[1] == port:
                known = {found[4][0] for found in socket.getaddrinfo(*place)}
                if head in known or ipaddress.ip_address(head).is_loopback:
                    return True
    return False
