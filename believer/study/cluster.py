"""A sweep's runs on a Ray cluster. Each run's folder travels there and back as a zip file."""

import functools
import io
import logging
import shutil
import socket
import tempfile
import zipfile
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from believer.errors import BelieverError
from believer.study import job
from believer.study.plan import Job

try:
    import ray
except ModuleNotFoundError:
    raise BelieverError('--ray needs Ray: in the source folder, `pip install ".[ray]"`') from None

RETRIES = 3  # Of a run whose node is lost.
CONNECT_SECONDS = 5
MAX_QUEUED = 1000


def run_on_ray(address: str, waiting: deque[Job], folder: Path, at_once: int | None) -> job.Endings:
    _connect(address)
    remote = ray.remote(max_retries=RETRIES)(_perform)
    sources = functools.cache(lambda task: ray.put(_zip_sources(task)))
    running: dict[ray.ObjectRef, Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < (at_once or MAX_QUEUED):
                each = waiting.popleft()
                own = job.prepare(each, folder)
                needs = remote.options(
                    num_cpus=each.config.threads or 1, num_gpus=int(each.config.device == "cuda")
                )
                running[needs.remote(_zip_folder(own), sources(each.config.task))] = each
            for ended in ray.wait(list(running))[0]:
                each = running.pop(ended)
                yield each, _receive(ended, folder / each.name)
    finally:
        ray.shutdown()  # This ends the runs that are left.


def _connect(address: str) -> None:
    try:
        if address != "auto":  # Ray itself would go on trying for minutes.
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("expected HOST:PORT or auto")
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise BelieverError(f"cannot join the Ray cluster at {address}: {error}") from None


def _perform(saved: bytes, sources: bytes) -> bytes:
    """Runs on a node, and gives back the run's whole folder."""
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as working:
        _unzip(saved, Path(own))
        _unzip(sources, Path(working))
        job.finish(Path(own), job.start(Path(own), Path(working)).wait())
        return _zip_folder(Path(own))


def _receive(ended: ray.ObjectRef, own: Path) -> job.Outcome:
    try:
        archive = ray.get(ended)
    except ray.exceptions.RayError as error:
        return job.Outcome(error=f"Ray lost the run: {str(error).strip().splitlines()[-1]}")
    with tempfile.TemporaryDirectory(dir=own.parent) as partial:
        _unzip(archive, arrived := Path(partial, "run"))
        shutil.rmtree(own)
        arrived.rename(own)
    return job.read_outcome(own)


def _zip_sources(task: str) -> bytes:
    """For a task in a file below the current folder: the modules and packages beside that file."""
    file = Path(task.rpartition(":")[0])
    if file.suffix != ".py" or file.is_absolute() or ".." in file.parts:
        return _zip([], Path())
    packages = (marker.parent for marker in file.parent.glob("*/__init__.py"))
    inside = (module for package in packages for module in package.rglob("*.py"))
    return _zip([*file.parent.glob("*.py"), *inside], Path())


def _zip_folder(folder: Path) -> bytes:
    return _zip(folder.rglob("*"), folder)


def _zip(files: Iterable[Path], root: Path) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
        for file in files:
            archive.write(file, file.relative_to(root))
    return content.getvalue()


def _unzip(content: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(folder)
