"""Runs the steps that are too slow for the event loop, sharing the time fairly.

Steps queue by model and by width. The queue that has had the least time goes next, for one run of
the model. So a narrow step waits for one part of a wide one, and never for the whole.
"""

import asyncio
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from believer.deploy.errors import internal_error
from believer.deploy.session.engine import Engine, Parts
from believer.deploy.session.step import Step

log = logging.getLogger("believer.serve")

BRIEF_BYTES = 2**18  # Copying or hashing this much is quicker than handing it to a thread.


def give_way() -> None:
    """Let the event loop and gRPC's threads have a core before this thread does."""
    if sys.platform == "linux":  # Elsewhere, niceness belongs to the whole process.
        os.nice(10)


async def by_size[Result](size: int, work: Callable[..., Result], *arguments: Any) -> Result:
    """Do `work`, which touches `size` bytes, without holding the event loop up."""
    return work(*arguments) if size <= BRIEF_BYTES else await asyncio.to_thread(work, *arguments)


@dataclass
class _Job:
    step: Step
    done: asyncio.Future[None]
    parts: Parts | None  # If it is wider than one run.
    started: int = 0  # Lanes.
    running: int = 0  # Parts.


@dataclass
class _Queue:
    engine: Engine
    seconds: float  # How much time it has had, counted from when it joined the others.
    jobs: deque[_Job] = field(default_factory=deque)


class Runner:
    def __init__(self, threads: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._queues: dict[tuple[Engine, int], _Queue] = {}
        self._clock = 0.0
        self._changed = threading.Condition()
        self._closed = False
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def has_backlog(self, engine: Engine, step: Step) -> bool:
        """Whether steps like this one are waiting."""
        return bool(self._queues) and _kind(engine, step) in self._queues

    async def run(self, engine: Engine, step: Step) -> None:
        """Like `Engine.run`, for a step of any width."""
        parts = Parts(engine, step) if step.count > engine.run_lanes else None
        job = _Job(step, self._loop.create_future(), parts)
        with self._changed:
            queue = self._queues.setdefault(_kind(engine, step), _Queue(engine, self._clock))
            queue.jobs.append(job)
            self._changed.notify_all()
        await job.done

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        give_way()
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._queues or self._closed)
            if self._closed:
                return False
            jobs, work = self._choose()
        try:
            work()
        except Exception:
            log.exception("a batch failed")
            for job in jobs:
                job.step.error = internal_error()
        with self._changed:
            for job in jobs:
                job.running -= 1
            finished = [job for job in jobs if job.started >= job.step.count and not job.running]
        if finished:
            self._loop.call_soon_threadsafe(_wake, finished)
        return True

    def _choose(self) -> tuple[list[_Job], Callable[[], None]]:
        # Among equals, the newest queue goes first: the others have each had a turn.
        kind, queue = min(reversed(self._queues.items()), key=lambda item: item[1].seconds)
        engine, waiting = queue.engine, queue.jobs
        if parts := waiting[0].parts:
            jobs, lanes = [waiting[0]], parts.lanes
            work: Callable[[], None] = partial(parts.run, jobs[0].started)
        else:
            jobs, lanes = [], 0
            for job in waiting:
                if lanes + job.step.count > engine.run_lanes:
                    break
                jobs.append(job)
                lanes += job.step.count
            work = partial(engine.run, [job.step for job in jobs])
        for job in jobs:
            job.started += lanes
            job.running += 1
            if job.started >= job.step.count:
                waiting.popleft()
        if not waiting:
            del self._queues[kind]
        self._clock = queue.seconds
        queue.seconds += engine.seconds(lanes)
        return jobs, work


def _kind(engine: Engine, step: Step) -> tuple[Engine, int]:
    """Steps of one kind differ in width by less than a factor of four."""
    return engine, step.count.bit_length() // 2


def _wake(jobs: list[_Job]) -> None:
    for job in jobs:
        with suppress(asyncio.InvalidStateError):  # The server is stopping.
            job.done.set_result(None)
