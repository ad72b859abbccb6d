"""A closed-loop load: each stream sends its next step as soon as the last one is answered."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from believer.deploy import connect_async, open_target
from believer.deploy.client.connection import SCHEME, ConnectOptions
from believer.deploy.event_loop import run
from believer.errors import BelieverError
from believer.spec import Field, ModelSpec, nest

EPISODE_TICKS = 16  # The load cycles through this many observations, as one episode.
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Result:
    """A tick is one request and its reply. A step is one lane's action, so a tick has `lanes`."""

    p50_us: float
    p99_us: float
    steps_per_second: float
    ticks: int
    seconds: float
    streams: int
    lanes: int

    @classmethod
    def of(cls, latencies: list[float], seconds: float, streams: int, lanes: int) -> Result:
        p50, p99 = (np.percentile(latencies, [50, 99]) * 1e6).tolist()
        ticks = len(latencies)
        return cls(p50, p99, ticks * lanes / seconds, ticks, seconds, streams, lanes)


def bench(
    target: str,
    streams: int = 1,
    lanes: int = 1,
    seconds: float = 5.0,
    **options: Unpack[ConnectOptions],
) -> Result:
    """Time the public client: the blocking one for one stream, and the asyncio one for more."""
    if streams < 1 or lanes < 1 or not 0 < seconds <= 86_400:
        raise BelieverError("--streams and --lanes must be at least 1, and --seconds up to a day")
    if streams > 1:
        if not target.startswith(SCHEME):
            raise BelieverError("--streams needs a grpc:// target; for a model file, use --lanes")
        return run(_bench_streams(target, streams, lanes, seconds, options))
    with (
        open_target(target, **options) as agent,
        agent.session(0) if lanes == 1 else agent.vector_session(lanes, 0) as session,
    ):
        return time_calls(_ticker(session, _episode(agent.spec, lanes)), seconds, lanes)


async def _bench_streams(
    target: str, streams: int, lanes: int, seconds: float, options: ConnectOptions
) -> Result:
    async with connect_async(target, **options) as agent:
        sessions: list[Any] = []
        try:
            for seed in range(streams):
                opening = agent.session(seed) if lanes == 1 else agent.vector_session(lanes, seed)
                sessions.append(await opening)
            episode = _episode(agent.spec, lanes)
            return await time_streams([_ticker(one, episode) for one in sessions], seconds, lanes)
        finally:
            await asyncio.gather(*(session.close() for session in sessions))


def time_calls(tick: Callable[[int], Any], seconds: float, lanes: int = 1) -> Result:
    """Call `tick(0)`, `tick(1)`, ... for `seconds`, after a warm-up."""
    count = 0
    for duration in seconds * _WARM_UP_SHARE, seconds:
        latencies = []
        started = now = time.perf_counter()
        while now - started < duration:
            tick(count)
            count += 1
            before, now = now, time.perf_counter()
            latencies.append(now - before)
    return Result.of(latencies, now - started, 1, lanes)


async def time_streams(
    tickers: Sequence[Callable[[int], Awaitable[Any]]], seconds: float, lanes: int = 1
) -> Result:
    """Like `time_calls`, for several streams at once."""
    counts = [0] * len(tickers)

    async def drive(stream: int, until: float, latencies: list[float]) -> None:
        tick, now = tickers[stream], time.perf_counter()
        while True:
            await tick(counts[stream])
            counts[stream] += 1
            before, now = now, time.perf_counter()
            latencies.append(now - before)
            if now >= until:
                return

    for duration in seconds * _WARM_UP_SHARE, seconds:
        latencies: list[float] = []
        started = time.perf_counter()
        drivers = [drive(stream, started + duration, latencies) for stream in range(len(tickers))]
        for outcome in await asyncio.gather(*drivers, return_exceptions=True):
            if outcome is not None:
                raise outcome
    return Result.of(latencies, time.perf_counter() - started, len(tickers), lanes)


def sample_observation(spec: ModelSpec, leading: tuple[int, ...], rng: np.random.Generator) -> Any:
    """A random observation within the model's bounds, with `leading` axes in front."""
    return nest(spec.observation, (_sample_field(f, leading, rng) for f in spec.observation))


def _sample_field(field: Field, leading: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    low, high = field.bounds()
    shape = leading + field.shape
    # A huge bound stands for none, and values near it would overflow the model.
    low = np.where(np.abs(low) < 1e9, low, np.minimum(high, 0) - 1)
    high = np.where(np.abs(high) < 1e9, high, np.maximum(low, 0) + 1)
    if np.dtype(field.dtype).kind == "f":
        return np.asarray(rng.uniform(low, high, shape), field.dtype)
    return np.asarray(np.floor(rng.uniform(low, high + 1, shape)), field.dtype)


def _episode(spec: ModelSpec, lanes: int) -> list[tuple[Any, dict[str, Any]]]:
    """The observation and other arguments of each tick."""
    rng = np.random.default_rng(0)
    leading = () if lanes == 1 else (lanes,)
    ticks = []
    for tick in range(EPISODE_TICKS):
        arguments: dict[str, Any] = {}
        if spec.masked:
            arguments["mask"] = np.ones((*leading, spec.mask_size), bool)
        if lanes > 1:
            # Lanes end their episodes at different ticks, as a vector environment's do.
            arguments["first"] = np.arange(lanes) % EPISODE_TICKS == tick
        ticks.append((sample_observation(spec, leading, rng), arguments))
    return ticks


def _ticker(session: Any, episode: list[tuple[Any, dict[str, Any]]]) -> Callable[[int], Any]:
    single = session.lanes == 1

    def tick(count: int) -> Any:
        observation, arguments = episode[count % EPISODE_TICKS]
        if single and count % EPISODE_TICKS == 0:
            session.reset()
        return session.act(observation, **arguments)

    return tick
