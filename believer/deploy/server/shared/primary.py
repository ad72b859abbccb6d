"""A connection to whichever Redis is the primary now.

redis://host:6379/0                            that node, or the one that it replicates
redis+sentinel://host:26379,host:26379/NAME/0  the one that these Sentinels name
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff

from believer.deploy.errors import Overloaded, Unavailable
from believer.deploy.network import split_address
from believer.errors import BelieverError

log = logging.getLogger("believer.serve")

_TIMEOUT_SECONDS = 2.0
_SENTINEL_SECONDS = 0.5
_COMPLAINT_SECONDS = 10.0
_FAILURES = exceptions.RedisError, OSError


class Primary:
    def __init__(self, url: str) -> None:
        self._sentinel: Sentinel | None = None
        try:
            self._url = self._through_sentinels(url) if "+sentinel://" in url else url
            self.redis = _client(self._url)
        except ValueError, BelieverError:
            # The URL may hold a password, so it is never echoed.
            raise BelieverError(
                "--store takes a URL like redis://host:6379/0, or "
                "redis+sentinel://host:26379,host:26379/NAME/0"
            ) from None
        self._address: tuple[str, int] | None = None  # Where the primary is, if not at the URL.
        self._moving: asyncio.Task[None] | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._complained = math.inf  # A failure at the start is the command's to report.

    async def call(self, command: Callable[[Redis], Awaitable[Any]]) -> Any:
        """`command` may be sent twice."""
        try:
            if self._sentinel and not self._address:
                await self._reconnect(self.redis)
            redis = self.redis
            try:
                return await command(redis)
            except _FAILURES as error:
                if isinstance(error, exceptions.ResponseError) and not _is_demoted(error):
                    raise
            await self._reconnect(redis)
            return await command(self.redis)
        except exceptions.OutOfMemoryError as error:
            raise Overloaded("the session store is out of memory") from error
        except _FAILURES as error:
            # The cause names the store's address, which is for the log and not for clients.
            if self._complained + _COMPLAINT_SECONDS < time.monotonic():
                self._complained = time.monotonic()
                log.error("the session store failed: %s", error)
            raise Unavailable("the session store cannot be reached, or takes no writes") from error

    def log_failures(self) -> None:
        """From now on, a few times a minute at most."""
        if self._complained == math.inf:
            self._complained = -math.inf

    async def follow_sentinels(self) -> None:
        """An old primary may go on taking writes for a while, and they would all be lost."""
        if self._sentinel and self._address:
            with suppress(*_FAILURES):  # The primary may well be working without them.
                if await self._locate() != self._address:
                    await self._reconnect(self.redis)

    async def close(self) -> None:
        await self.redis.aclose()
        for sentinel in self._sentinel.sentinels if self._sentinel else ():
            await sentinel.aclose()

    async def _reconnect(self, failed: Redis) -> None:
        if failed is self.redis:  # Otherwise another call has seen to it.
            if self._moving is None or self._moving.done():
                self._moving = asyncio.create_task(self._move())
            await asyncio.shield(self._moving)

    async def _move(self) -> None:
        """New connections also look the name up again, and pass a proxy afresh."""
        address, url = await self._locate(), self._url
        if address:
            parts, host = urlsplit(url), f"[{address[0]}]" if ":" in address[0] else address[0]
            login, at, _ = parts.netloc.rpartition("@")
            url = parts._replace(netloc=f"{login}{at}{host}:{address[1]}").geturl()
        if address != self._address:
            place = "{}:{}".format(*address) if address else "the address given"
            log.warning("the session store's primary is at %s", place)
        old, self.redis, self._address = self.redis, _client(url), address
        closing = asyncio.create_task(_retire(old))
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)

    async def _locate(self) -> tuple[str, int] | None:
        if self._sentinel:
            return await self._sentinel.discover_master(self._service)
        async with _client(self._url) as redis:
            with suppress(exceptions.ResponseError):  # A proxy or an ACL may not allow it.
                role, *primary = await redis.role()
                if role == b"slave" and not self._url.startswith("unix:"):
                    return primary[0].decode(), primary[1]
        return None

    def _through_sentinels(self, url: str) -> str:
        """Set them up, and give the URL of their primary, but for its address."""
        scheme, _, rest = url.partition("+sentinel://")
        place, _, query = rest.partition("?")
        netloc, service, *database = place.split("/")
        login, at, addresses = netloc.rpartition("@")
        if scheme not in ("redis", "rediss") or not service:
            raise ValueError
        options = dict(parse_qsl(query))
        settings = {name: value for name, value in options.items() if name.startswith("ssl_")}
        self._service = unquote(service)
        self._sentinel = Sentinel(
            [split_address(address) for address in addresses.split(",")],
            sentinel_kwargs={
                "username": options.pop("sentinel_username", None),
                "password": options.pop("sentinel_password", None),
                "ssl": scheme == "rediss",
                "socket_timeout": _SENTINEL_SECONDS,
                "socket_connect_timeout": _SENTINEL_SECONDS,
                "retry": Retry(NoBackoff(), 1),
                **settings,
            },
        )
        return f"{scheme}://{login}{at}primary.invalid/{''.join(database)}?{urlencode(options)}"


def _client(url: str) -> Redis:
    pool = BlockingConnectionPool.from_url(
        url,
        max_connections=16,
        timeout=_TIMEOUT_SECONDS,
        socket_timeout=_TIMEOUT_SECONDS,
        socket_connect_timeout=_TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 0),
    )
    return Redis.from_pool(pool)


async def _retire(redis: Redis) -> None:
    try:
        await asyncio.sleep(3 * _TIMEOUT_SECONDS)  # By then, the calls on it have ended.
    finally:
        await redis.aclose()


def _is_demoted(error: Exception) -> bool:
    # Redis 6 wraps the errors of scripts.
    return isinstance(error, exceptions.ReadOnlyError) or "READONLY" in str(error)
