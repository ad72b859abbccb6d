"""The named models that new sessions get, reloaded when their files change."""

import asyncio
import logging
import re
from functools import partial
from pathlib import Path

from believer.deploy.files import find_model
from believer.deploy.model import Model
from believer.deploy.network import choose_name
from believer.deploy.server.config import ServerConfig
from believer.deploy.server.metrics import Metrics
from believer.deploy.session.engine import Engine
from believer.deploy.session.run import Watcher
from believer.errors import BelieverError

log = logging.getLogger("believer.serve")


def timed_engine(model: Model, watcher: Watcher | None = None) -> Engine:
    engine = Engine(model, watcher)
    engine.measure_pace()
    return engine


class NamedModel:
    """The current version of one named model."""

    def __init__(self, name: str, path: Path, config: ServerConfig, metrics: Metrics) -> None:
        self.name = name
        self.path = path
        # Taken before the read, so that a write during it is noticed at the next check.
        self.signature = _signature(path)
        watcher = partial(metrics.surprises.observe, name) if config.watch_surprise else None
        self.engine = timed_engine(Model.read(path, config.device, config.threads), watcher)
        if watcher and not self.engine.spec.surprise_memory_size:
            log.warning("%s has no surprise to watch: export it from a finished run", name)
        self.description = self.engine.describe(name)

    def __str__(self) -> str:
        model = self.engine.model
        return (
            f"{self.name} ({model.sha256[:12]}) from {self.path} on {model.device}: "
            f"{model.device_reason}"
        )


class Catalog:
    def __init__(self, config: ServerConfig, metrics: Metrics) -> None:
        self._config = config
        self._metrics = metrics
        self.entries: dict[str, NamedModel] = {}
        for argument in config.models:
            name, path = _name_and_path(argument)
            if name in self.entries:
                raise BelieverError(f"two models are named {name!r}: rename one with NAME=MODEL")
            self.entries[name] = NamedModel(name, path, config, metrics)

    def choose(self, name: str) -> NamedModel:
        return self.entries[choose_name(self.entries, name)]

    def find(self, sha256: str) -> Engine | None:
        engines = (entry.engine for entry in self.entries.values())
        return next((engine for engine in engines if engine.model.sha256 == sha256), None)

    async def watch(self) -> None:
        # Polling sees what file events miss: network mounts, and Kubernetes' swapped symlinks.
        while True:
            await asyncio.sleep(self._config.reload_seconds)
            for entry in list(self.entries.values()):
                if (signature := _signature(entry.path)) != entry.signature:
                    entry.signature = signature
                    await self._reload(entry)

    async def _reload(self, old: NamedModel) -> None:
        try:
            given = (old.name, old.path, self._config, self._metrics)
            new = await asyncio.to_thread(NamedModel, *given)
        except Exception as error:  # No file may take down the models that are serving.
            self._metrics.reloads.labels(old.name, "failed").inc()
            log.error("kept the old %s: %s", old.name, error)
            return
        if new.engine.model.sha256 != old.engine.model.sha256:
            self.entries[old.name] = new
            self._metrics.reloads.labels(old.name, "loaded").inc()
            log.info("reloaded %s", new)


def _name_and_path(argument: str) -> tuple[str, Path]:
    named = re.fullmatch(r"([\w.-]+)=(.+)", argument)
    if named and not Path(argument).is_file():
        return named[1], find_model(named[2]).absolute()
    path = find_model(argument).absolute()
    return path.stem, path


def _signature(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
