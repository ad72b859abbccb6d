"""Measures one model on believer, its release, the echo floor and Triton, in interleaved rounds."""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np

from believer.deploy import connect
from believer.deploy.bench import Result, bench, sample_observation
from believer.deploy.model import Model
from benchmarks.commands import unpack
from benchmarks.serving import echo, streams, triton
from benchmarks.serving.processes import Believer, Certificates, Process, Redis
from benchmarks.serving.release import Checkout

CROWD_SESSIONS, CROWD_LANES = 1000, 100


@dataclass(frozen=True)
class Peers:
    """Each figure is the better of two ways to drive the peer, where there are two."""

    echo: Result
    triton_one: Result
    triton_streams: Result
    triton_sequences: Result


@dataclass(frozen=True)
class Release:
    in_process: Result
    one: Result
    streams: Result
    lanes: Result


@dataclass(frozen=True)
class Column:
    """One model, served one way."""

    name: str
    peers: Peers
    one: Result
    streams: Result
    lanes: Result
    one_in_crowd: Result
    crowd_megabytes: float
    start_seconds: float
    # Only in plain text and without a store.
    release: Release | None = None
    in_process: Result | None = None
    separate_streams: Result | None = None


class Setup:
    """An empty server and a crowded one, in plain text, over mutual TLS or on Redis."""

    def __init__(self, path: Path, kind: str, certificates: Certificates, stack: ExitStack) -> None:
        self._path, self._kind, self._stack = path, kind, stack
        self._tls = certificates.mutual_server if kind == "TLS" else []
        self._options = certificates.mutual_client if kind == "TLS" else {}
        self._empty = self._start()[0]
        self._crowded, *stores = self._start()
        with connect(self._crowded.address, **self._options) as agent:
            observation = sample_observation(agent.spec, (1,), np.random.default_rng(0))
            for _ in range(CROWD_SESSIONS):
                agent.vector_session(CROWD_LANES).act(observation, lanes=[0])
        self.crowd_megabytes = sum(process.megabytes() for process in (self._crowded, *stores))

    def loads(self, seconds: float) -> dict[str, Callable[[], Result]]:
        load = partial(bench, seconds=seconds, **self._options)
        loads = {
            "one": partial(load, self._empty.target),
            "one_in_crowd": partial(load, self._crowded.target),
            "streams": partial(load, self._empty.target, streams=64),
            "lanes": partial(load, self._empty.target, lanes=256),
        }
        if not self._kind:
            separate = partial(streams.time_separate_streams, self._empty.address, 64, seconds)
            loads |= {"separate_streams": separate}
        return loads

    def time_a_start(self) -> float:
        """Seconds from launching the process to holding the first action."""
        with ExitStack() as stack:
            stores = self._store(stack)
            started = time.perf_counter()
            server = stack.enter_context(self._serve(stores))
            with connect(server.address, **self._options) as agent, agent.session() as session:
                session.act(sample_observation(agent.spec, (), np.random.default_rng(0)))
                return time.perf_counter() - started

    def _start(self) -> tuple[Believer, *tuple[Process, ...]]:
        stores = self._store(self._stack)
        return self._stack.enter_context(self._serve(stores)), *stores

    def _store(self, stack: ExitStack) -> list[Redis]:
        return [stack.enter_context(Redis())] if self._kind == "Redis" else []

    def _serve(self, stores: list[Redis]) -> Believer:
        return Believer(self._path, *self._tls, *(f"--store={store.url}" for store in stores))


def measure(
    path: Path,
    kinds: list[str],
    packages: Path,
    commit: str,
    folder: Path,
    seconds: float,
    rounds: int,
) -> list[Column]:
    model = Model.read(path)
    size = sum(field.size * np.dtype(field.dtype).itemsize for field in model.spec.observation)
    with ExitStack() as stack:
        certificates = Certificates(folder)
        setups = {kind: Setup(path, kind, certificates, stack) for kind in kinds}
        peer = stack.enter_context(closing(triton.Peer(packages, model, folder / "repository")))
        floor = stack.enter_context(echo.Echo()).address, echo.METHOD
        message = echo.EchoDialogue(size)
        old = Checkout(unpack(commit, folder / "release"))
        old_server = partial(old.bench, stack.enter_context(old.serve(path)).target, seconds)
        loads: dict[tuple[str, str], Callable[[], Result]] = {
            ("", "in_process"): partial(Checkout().bench, path.resolve(), seconds),
            ("release", "in_process"): partial(old.bench, old.version_of(path), seconds),
            ("release", "one"): old_server,
            ("release", "streams"): partial(old_server, streams=64),
            ("release", "lanes"): partial(old_server, lanes=256),
            ("echo", "blocking"): partial(streams.time_blocking, *floor, message, seconds),
            ("echo", "asyncio"): partial(streams.time_asyncio, *floor, [message], seconds),
            ("triton", "blocking"): partial(peer.measure, 1, 1, seconds, blocking=True),
            ("triton", "asyncio"): partial(peer.measure, 1, 1, seconds),
            ("triton", "64 streams"): partial(peer.measure, 64, 1, seconds),
            ("triton", "256 streams"): partial(peer.measure, 256, 1, seconds),
            ("triton", "256 on one"): partial(peer.measure, 1, 256, seconds),
        }
        for kind, setup in setups.items():
            loads |= {(kind, name): load for name, load in setup.loads(seconds).items()}

        # Rounds are interleaved, so that a slow spell of the machine falls on every contender.
        runs: dict[tuple[str, str], list[Result]] = {key: [] for key in loads}
        starts: dict[str, list[float]] = {kind: [] for kind in kinds}
        for round in range(rounds):
            print(f"{path.stem}: round {round + 1} of {rounds}", file=sys.stderr)
            for key, load in loads.items():
                runs[key].append(load())
            for kind, setup in setups.items():
                starts[kind].append(setup.time_a_start())

    results = {key: _median(found) for key, found in runs.items()}

    def quicker(name: str) -> Result:
        return min(results[name, "blocking"], results[name, "asyncio"], key=lambda r: r.p50_us)

    def of(contender: str) -> dict[str, Result]:
        return {name: result for (owner, name), result in results.items() if owner == contender}

    wide = results["triton", "256 streams"], results["triton", "256 on one"]
    peers = Peers(
        echo=quicker("echo"),
        triton_one=quicker("triton"),
        triton_streams=results["triton", "64 streams"],
        triton_sequences=max(wide, key=lambda result: result.steps_per_second),
    )
    return [
        Column(
            name=f"{path.stem}, {kind}" if kind else path.stem,
            peers=peers,
            crowd_megabytes=setup.crowd_megabytes,
            start_seconds=statistics.median(starts[kind]),
            release=None if kind else Release(**of("release")),
            **of(kind),
        )
        for kind, setup in setups.items()
    ]


def _median(results: list[Result]) -> Result:
    columns = ([getattr(result, field.name) for result in results] for field in fields(Result))
    return Result(*map(statistics.median_low, columns))
