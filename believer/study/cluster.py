"""A sweep's runs on a Ray cluster. Each run's folder is copied back whenever it saves."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Collection
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray

from believer.study import job
from believer.study.plan import Job
from believer.train.play.cluster.joining import DYING_SECONDS, VISIBLE_GPUS, joined, last_line
from believer.train.play.shipping import on_node, unzip, zip_files, zip_sources
from believer.train.run.folder import PARTIAL

RETRIES = 3  # Of a run whose node is lost.
POLL_SECONDS, STOPPING_SECONDS = 1, 10
QUEUED = 8  # Runs that wait beyond the cluster's CPUs, which tells one that can grow to do so.
LAST = "last.safetensors"

Report = tuple[str, bytes]  # JSON of whether it ended and of all its files, and those that changed.


class Runner:
    """The Ray actor. It keeps a run going in a process of its own."""

    def __init__(self, saved: bytes, sources: bytes, has_gpu: bool) -> None:
        if not has_gpu:
            os.environ[VISIBLE_GPUS] = ""
        self._folders = ExitStack()
        self._own, working = (
            Path(self._folders.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)
        )
        unzip(saved, self._own)
        unzip(sources, working)
        self._sent = _stamps(self._own)
        self._process = job.start(self._own, working)

    def report(self) -> Report | None:
        """Within a second: what has changed, if the run has saved or ended."""
        with suppress(subprocess.TimeoutExpired):
            if code := self._process.wait(POLL_SECONDS):
                time.sleep(DYING_SECONDS)
            job.finish(self._own, code)
        return self._changes(self._process.returncode is not None)

    def stop(self) -> Report | None:
        """As Ctrl-C would."""
        if self._process.returncode is not None:  # Its last report has been given.
            return None
        self._process.terminate()
        self._process.wait()
        return self._changes(True)

    def _changes(self, ended: bool) -> Report | None:
        stamps = _stamps(self._own)
        changed = [name for name, stamp in stamps.items() if stamp != self._sent.get(name)]
        if not (ended or any(name.suffix == ".safetensors" for name in changed)):
            return None
        # Files that are newer than the checkpoint are what any crash leaves, so it is read first.
        changed.sort(key=lambda name: name.name != LAST)
        archive, self._sent = zip_files({name: self._own / name for name in changed}), stamps
        if ended:
            self._folders.close()
        return json.dumps([ended, [name.as_posix() for name in stamps]]), archive


class Placed(NamedTuple):
    job: Job
    runner: Any
    has_gpu: bool
    started: bool = False


def run_on_ray(address: str, waiting: deque[Job], folder: Path, at_once: int | None) -> job.Endings:
    running: dict[Any, Placed] = {}
    losses = Counter[str]()
    sources = functools.cache(lambda named: ray.put(zip_sources(*json.loads(named))))
    # Ray tells of a lost node on stdout, which is for the results.
    with redirect_stdout(sys.stderr), joined(address), ExitStack() as stack:
        stack.callback(_stop, running, folder)
        remote: Any = ray.remote(Runner)
        while waiting or running:
            resources = ray.cluster_resources() if waiting else {}
            while waiting and len(running) < (at_once or resources.get("CPU", 0) + QUEUED):
                each = waiting.popleft()
                own, config = job.prepare(each, folder), each.config
                spare = resources.get("GPU", 0) - sum(run.has_gpu for run in running.values())
                has_gpu = _takes_gpu(config.device, spare)
                code = [config.task] if on_node(config.task) == config.task else []
                saved = zip_files({name: own / name for name in _stamps(own)})
                needs = remote.options(num_cpus=config.threads or 1, num_gpus=int(has_gpu))
                runner = needs.remote(saved, sources(json.dumps([code, config.env_args])), has_gpu)
                running[runner.report.remote()] = Placed(each, runner, has_gpu)
            for asked in _answered(running, POLL_SECONDS):
                each, runner, *_ = running[asked]
                own, outcome = folder / each.name, None
                try:
                    if not _receive(ray.get(asked), own):
                        running[runner.report.remote()] = running.pop(asked)._replace(started=True)
                        continue
                    outcome = job.read_outcome(own)
                except ray.exceptions.RayError as error:
                    losses[each.name] += 1
                    if losses[each.name] > RETRIES:
                        outcome = job.Outcome(error=f"Ray lost the run: {last_line(error)}")
                ray.kill(running.pop(asked).runner)
                if outcome:
                    yield each, outcome
                else:
                    waiting.appendleft(each)


def _answered(asked: Collection[Any], seconds: float) -> list[Any]:
    return ray.wait(list(asked), num_returns=len(asked), timeout=seconds)[0] if asked else []


def _takes_gpu(device: str, spare: float) -> bool:
    """`spare` is how many of the cluster's GPUs the sweep has not asked for."""
    is_free = spare >= 1 and ray.available_resources().get("GPU", 0) >= 1
    return device == "cuda" or (device == "auto" and is_free)


def _stop(running: dict[Any, Placed], folder: Path) -> None:
    """Have the runs that are left save themselves, and fetch that."""
    with suppress(ConnectionError):  # Without its head, the cluster has ended them.
        stops = {run.runner.stop.remote(): asked for asked, run in running.items() if run.started}
        for stop in _answered(stops, STOPPING_SECONDS):
            for answer in (stops[stop], stop):
                with suppress(ray.exceptions.RayError):
                    _receive(ray.get(answer), folder / running[stops[stop]].job.name)
        for run in running.values():
            ray.kill(run.runner)


def _receive(report: Report | None, own: Path) -> bool:
    """Bring a run's folder up to date, and say whether the run has ended."""
    if report is None:
        return False
    ended, names = json.loads(report[0])
    with tempfile.TemporaryDirectory(dir=own.parent) as partial:
        unzip(report[1], Path(partial))
        # A crash here must not leave a checkpoint or an outcome without the files that it needs.
        order = sorted(
            _stamps(Path(partial)), key=lambda n: (n.name == job.OUTCOME, n.name == LAST)
        )
        for name in order:
            (own / name).parent.mkdir(parents=True, exist_ok=True)
            Path(partial, name).replace(own / name)
    for name in _stamps(own).keys() - set(map(Path, names)):
        (own / name).unlink()
    return ended


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    """The size and the time of change of each whole file."""
    stamps = {}
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if file.is_file() and not file.match(PARTIAL):
                status = file.stat()
                stamps[file.relative_to(folder)] = status.st_size, status.st_mtime_ns
    return stamps
