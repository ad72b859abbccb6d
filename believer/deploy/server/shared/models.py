"""The models that stored sessions are pinned to, fetched from Redis where a replica lacks them."""

import asyncio
import hashlib
import time
from collections import OrderedDict

from believer.deploy.errors import ModelError, ServingError
from believer.deploy.model import Model
from believer.deploy.server.catalog import Catalog, timed_engine
from believer.deploy.server.config import ServerConfig
from believer.deploy.server.shared.primary import Primary
from believer.deploy.session.engine import Engine

MODELS = "believer:models"


class PinnedModels:
    def __init__(self, primary: Primary, config: ServerConfig, catalog: Catalog) -> None:
        self._primary = primary
        self._config = config
        self._catalog = catalog
        # Those that the catalog lacks, each with when it was last used, oldest first.
        self._fetched: OrderedDict[str, tuple[Engine, float]] = OrderedDict()
        self._loading = asyncio.Lock()

    def at_hand(self, sha256: str) -> Engine | None:
        engine = self._catalog.find(sha256)
        if engine is None and sha256 in self._fetched:
            engine = self._fetched.pop(sha256)[0]
            self._fetched[sha256] = engine, time.monotonic()
        return engine

    async def get(self, sha256: str) -> Engine:
        if engine := self.at_hand(sha256):
            return engine
        async with self._loading:
            if engine := self.at_hand(sha256):
                return engine
            content = await self._primary.call(lambda redis: redis.hget(MODELS, sha256))
            engine = await asyncio.to_thread(self._load, sha256, content)
            self._fetched[sha256] = engine, time.monotonic()
            while len(self._fetched) > 1 and self._is_over_limits():
                self._fetched.popitem(last=False)
            return engine

    def sweep(self) -> None:
        stale = time.monotonic() - self._config.limits.idle_seconds
        for sha256 in [sha256 for sha256, (_, used) in self._fetched.items() if used < stale]:
            del self._fetched[sha256]

    def _is_over_limits(self) -> bool:
        limits = self._config.limits
        size = sum(engine.resident_bytes for engine, _ in self._fetched.values())
        return len(self._fetched) > limits.max_stored_models or size > limits.max_stored_bytes

    def _load(self, sha256: str, content: bytes | None) -> Engine:
        if content is None or hashlib.sha256(content).hexdigest() != sha256:
            raise ServingError("the store has lost this session's model: open a new session")
        try:
            return timed_engine(Model(content, self._config.device, self._config.threads))
        except ModelError as error:
            raise ServingError(f"cannot load this session's model: {error}") from None
