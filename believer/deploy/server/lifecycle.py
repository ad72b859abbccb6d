"""Starting the server, keeping house while it runs, and draining it."""

import asyncio
import gc
import importlib.util
import logging
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import start_http_server

from believer.deploy.errors import ServingError
from believer.deploy.event_loop import run
from believer.deploy.network import KEEPALIVE_OPTIONS, SMALL_BYTES, split_address
from believer.deploy.server.catalog import Catalog
from believer.deploy.server.config import ServerConfig
from believer.deploy.server.metrics import Metrics
from believer.deploy.server.runner import Runner, give_way
from believer.deploy.server.security import AccessControl
from believer.deploy.server.service import SERVICE, Service
from believer.deploy.server.store import MemoryStore, Store
from believer.errors import BelieverError

log = logging.getLogger("believer.serve")

SERVER_OPTIONS = [
    *KEEPALIVE_OPTIONS,  # Finds dead clients, whose streams would otherwise hold their slots.
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.so_reuseport", 0),  # A second server would otherwise silently share the port.
    # gRPC would otherwise take in megabytes of each call's requests before they are asked for.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", SMALL_BYTES),
]
_SWEEP_SECONDS = 0.5
_QUIET_SECONDS = 1.0  # Sessions this long without a step are not worth delaying a shutdown for.
_SPARE_CALLS = 1024  # Room for unary calls and probes beside a full set of streams.
_CHORE_THREADS = 4
_Status = health_pb2.HealthCheckResponse


def serve(config: ServerConfig) -> None:
    """Serve until SIGTERM or SIGINT. Prints each address to stdout once it accepts calls."""
    sys.setswitchinterval(0.0002)  # The longest that a busy thread keeps the event loop waiting.
    run(Server(config).run())


class Server:
    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._access = AccessControl(config.address, config.security)
        self._metrics = Metrics()
        self._catalog = Catalog(config, self._metrics)
        self._signals = 0

    async def run(self) -> None:
        config = self._config
        async with AsyncExitStack() as stack:
            self._store = self._open_store()
            stack.push_async_callback(self._store.close)
            try:
                await self._store.sweep()
            except ServingError as error:
                raise BelieverError(f"{error}: {error.__cause__}") from None
            # Copies of large steps take turns, which bounds the memory that they pass through.
            asyncio.get_running_loop().set_default_executor(
                ThreadPoolExecutor(_CHORE_THREADS, initializer=give_way)
            )
            runner = Runner(config.workers)
            stack.callback(runner.close)
            self._service = Service(
                self._catalog, self._store, runner, config.limits, self._metrics
            )
            self._health = health.aio.HealthServicer()
            await self._health.set(SERVICE, _Status.SERVING)
            stopping = self._catch_signals()

            announcements = await self._listen(stack)
            for entry in self._catalog.entries.values():
                log.info("loaded %s", entry)
            place = "Redis" if self._store.shared else "memory"
            log.info("%s; sessions in %s; %s", self._access.summary, place, config.limits)
            gc.freeze()  # Spares later collections the objects of every imported module.
            print("\n".join(announcements), flush=True)

            # A chore that fails takes the server down, and does not leave it half working.
            async with asyncio.TaskGroup() as tasks:
                chores = [tasks.create_task(self._keep_house())]
                if config.reload_seconds:
                    chores.append(tasks.create_task(self._catalog.watch()))
                await stopping.wait()
                await self._drain()
                for chore in chores:
                    chore.cancel()
        log.info("stopped")

    def _open_store(self) -> Store:
        if not self._config.store:
            return MemoryStore(self._config.limits, self._catalog)
        if not importlib.util.find_spec("redis"):
            raise BelieverError('--store needs the `redis` extra: pip install ".[redis]"')
        from believer.deploy.server.shared.store import RedisStore

        return RedisStore(self._config.store, self._config, self._catalog)

    async def _listen(self, stack: AsyncExitStack) -> list[str]:
        config, limits = self._config, self._config.limits
        announcements = []
        if config.metrics_address:
            host, port = _check_free(config.metrics_address)
            http, _ = start_http_server(port, host, self._metrics.registry)
            stack.callback(http.socket.close)
            address = _with_port(config.metrics_address, http.server_port)
            announcements.append(f"metrics on http://{address}/metrics")
        if config.health_address:
            probes = grpc.aio.server(
                options=[*SERVER_OPTIONS, ("grpc.max_receive_message_length", 4096)],
                maximum_concurrent_rpcs=_SPARE_CALLS,
            )
            address = await self._start(probes, config.health_address, None, stack)
            announcements.append(f"health on {address}")

        server = grpc.aio.server(
            handlers=[self._service.handler()],
            interceptors=self._access.interceptors,
            options=[
                *SERVER_OPTIONS,
                ("grpc.max_receive_message_length", limits.max_message_bytes),
            ],
            maximum_concurrent_rpcs=limits.max_streams + _SPARE_CALLS,
        )
        services = [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(services, server)
        address = await self._start(server, config.address, self._access.credentials, stack)
        return [*announcements, f"serving {', '.join(self._catalog.entries)} on {address}"]

    async def _start(
        self,
        server: grpc.aio.Server,
        address: str,
        credentials: grpc.ServerCredentials | None,
        stack: AsyncExitStack,
    ) -> str:
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        _check_free(address)
        try:
            if credentials:
                port = server.add_secure_port(address, credentials)
            else:
                port = server.add_insecure_port(address)
        except RuntimeError:
            raise BelieverError(f"cannot listen on {address}: choose another address") from None
        await server.start()
        # Idle streams never end by themselves. The grace lets the last replies leave.
        stack.push_async_callback(server.stop, 0.1)
        return _with_port(address, port)

    def _catch_signals(self) -> asyncio.Event:
        stopping, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(*details: object) -> None:
            self._signals += 1
            loop.call_soon_threadsafe(stopping.set)

        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, on_signal)
        return stopping

    async def _keep_house(self) -> None:
        """Expires sessions, and reports the service as not ready while its store is down."""
        reachable = True
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            try:
                usage = await self._store.sweep()
            except ServingError as error:
                if reachable:
                    log.error("not ready: %s", error)
                    await self._health.set(SERVICE, _Status.NOT_SERVING)
                reachable = False
                continue
            if not reachable:
                log.info("the session store is back")
                await self._health.set(SERVICE, _Status.SERVING)
            reachable = True
            self._metrics.sessions.set(usage.sessions)
            self._metrics.lanes.set(usage.lanes)
            self._metrics.stored_bytes.set(usage.bytes)

    async def _drain(self) -> None:
        """Refuse new sessions, and let work finish. A second signal cuts this short."""
        log.info("draining for up to %g s", self._config.drain_seconds)
        service, batcher = self._service, self._service.batcher
        service.accepts_sessions = False
        await self._health.enter_graceful_shutdown()
        deadline = time.monotonic() + self._config.drain_seconds

        async def may_wait() -> bool:
            await asyncio.sleep(0.02)
            return self._signals < 2 and time.monotonic() < deadline

        # Sessions in memory end with this process, so those in use get time to finish. Those in
        # a shared store go on at another replica.
        while not self._store.shared and (await self._store.sweep()).sessions:
            quiet = time.perf_counter() - batcher.last_active > _QUIET_SECONDS
            if (quiet and not batcher.running) or not await may_wait():
                break
        service.accepts_steps = False
        while batcher.running and await may_wait():
            pass


def _check_free(address: str) -> tuple[str, int]:
    """Bind and release `address`, since gRPC reports a failure to bind without its cause."""
    host, port = split_address(address)
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise BelieverError(
            f"cannot listen on {address}: {cause}. Choose another address"
        ) from None
    return host, port


def _with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"
