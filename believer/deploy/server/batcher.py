"""Gathers the steps of all streams into batches, without ever waiting for one to fill.

A batch is whatever arrived while the last one ran, so it grows with the load.
"""

import asyncio
import logging
import time

from believer.deploy.errors import Overloaded, ServingError, internal_error
from believer.deploy.server.config import Limits
from believer.deploy.server.metrics import Metrics
from believer.deploy.server.store import Store
from believer.deploy.session.engine import Engine
from believer.deploy.session.step import Step
from believer.v1 import agent_pb2 as pb

log = logging.getLogger("believer.serve")

Outcome = bytes | ServingError  # A serialised reply, or a refusal.
Waiter = tuple[pb.StepRequest, int, asyncio.Future[Outcome]]  # With the request's size.

# A longer run goes to a thread, so that health checks and new messages are not kept waiting.
# For a shorter one, the hand-over would cost more than it saves.
_INLINE_SECONDS = 0.005
_JOINING_ROUNDS = 8  # Bounds the delay of a batch under a flood that never pauses.


class Batcher:
    def __init__(self, store: Store, limits: Limits, metrics: Metrics) -> None:
        self._store = store
        self._metrics = metrics
        self._max_waiting_bytes = limits.max_waiting_mb * 2**20
        self._waiting: list[Waiter] = []
        self._waiting_bytes = 0
        self._worker: asyncio.Task[None] | None = None
        self._sole_session: str | None = None
        self._loop = asyncio.get_running_loop()
        self.running = 0  # Batches begun and not yet answered.
        self.last_active = 0.0  # By `time.perf_counter`.

    async def step(self, request: pb.StepRequest, size: int) -> Outcome:
        if request.session_id == self._sole_session and not (self._worker or self.running):
            # Nobody else has stepped since this session last did, so there is no batch to join.
            return (await self._answer([request]))[0]
        if self._waiting and self._waiting_bytes + size > self._max_waiting_bytes:
            return Overloaded("too many steps are waiting: try again shortly")
        outcome = self._loop.create_future()
        self._waiting.append((request, size, outcome))
        self._waiting_bytes += size
        if self._worker is None:
            self._worker = self._loop.create_task(self._work())
        return await outcome

    async def _work(self) -> None:
        """Its own task, so that a cancelled stream cannot take its batch down with it."""
        while self._waiting:
            await self._let_arrivals_join()
            batch = self._next_batch()
            self._sole_session = next(iter(batch)) if len(batch) == 1 else None
            outcomes = await self._answer([waiter[0] for waiter in batch.values()])
            for (_, _, future), outcome in zip(batch.values(), outcomes, strict=True):
                if not future.cancelled():
                    future.set_result(outcome)
        self._worker = None

    async def _let_arrivals_join(self) -> None:
        """Let requests that gRPC already holds reach the queue. This never sleeps."""
        for _ in range(_JOINING_ROUNDS):
            before = len(self._waiting)
            # One turn of the loop collects gRPC's events, and the next runs their handlers.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            if len(self._waiting) == before:
                return

    def _next_batch(self) -> dict[str, Waiter]:
        """At most one request of each session, so a batch never has more lanes than are live."""
        batch: dict[str, Waiter] = {}
        self._waiting = [
            waiter
            for waiter in self._waiting
            if batch.setdefault(waiter[0].session_id, waiter) is not waiter
        ]
        self._waiting_bytes = sum(size for _, size, _ in self._waiting)
        return batch

    async def _answer(self, requests: list[pb.StepRequest]) -> list[Outcome]:
        started = time.perf_counter()
        self.running += 1
        try:
            outcomes, lanes = await self._take(requests)
        except ServingError as error:
            outcomes, lanes = [error] * len(requests), 0
        except Exception:
            log.exception("a batch failed")
            outcomes, lanes = [internal_error()] * len(requests), 0
        finally:
            self.running -= 1
        self.last_active = time.perf_counter()
        # The replies go out first.
        self._loop.call_soon(self._record, len(requests), lanes, self.last_active - started)
        return outcomes

    async def _take(self, requests: list[pb.StepRequest]) -> tuple[list[Outcome], int]:
        """Each request's outcome, and how many lanes advanced."""
        sessions = await self._store.fetch([request.session_id for request in requests])
        verdicts: list[Step | Outcome] = []
        by_engine: dict[Engine, list[Step]] = {}
        for request, session in zip(requests, sessions, strict=True):
            if isinstance(session, ServingError):
                verdicts.append(session)
                continue
            try:
                verdict = session.consider(request)
            except ServingError as error:
                verdicts.append(error.with_traceback(None))
                continue
            verdicts.append(verdict)
            if isinstance(verdict, Step):
                by_engine.setdefault(session.engine, []).append(verdict)
            else:
                self._metrics.repeats.inc()

        for engine, steps in by_engine.items():
            if engine.expected_seconds(steps) < _INLINE_SECONDS:
                engine.run(steps)
            else:
                await asyncio.to_thread(engine.run, steps)
        computed = [
            (session, step)
            for session, step in zip(sessions, verdicts, strict=True)
            if isinstance(step, Step)
            and step.error is None
            and not isinstance(session, ServingError)
        ]
        applied = iter(await self._store.commit(computed) if computed else ())

        outcomes: list[Outcome] = []
        lanes = 0
        for request, step in zip(requests, verdicts, strict=True):
            if not isinstance(step, Step):
                outcomes.append(step)
            elif step.error:
                outcomes.append(step.error)
            elif next(applied):
                outcomes.append(step.reply)
                lanes += step.count
            else:
                # Another stream or replica took this step first. A second look finds its reply
                # if it was the same request, and an error if not.
                (outcome,), more = await self._take([request])
                outcomes.append(outcome)
                lanes += more
        return outcomes, lanes

    def _record(self, steps: int, lanes: int, seconds: float) -> None:
        self._metrics.batch_steps.observe(steps)
        self._metrics.batch_seconds.observe(seconds)
        self._metrics.lane_steps.inc(lanes)
