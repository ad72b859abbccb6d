"""Gathers the light steps of all streams into batches, without ever waiting for one to fill.

A batch is whatever arrived while the last one ran, so it grows with the load. It runs on the event
loop, and is always brief: any step that would make it long is left to `LoneSteps`.
"""

import asyncio
import hashlib
import time
from collections import defaultdict, deque
from collections.abc import Sequence

from believer.deploy.errors import ServingError, as_refusal
from believer.deploy.network import SMALL_BYTES
from believer.deploy.server.budget import Ticket, too_many_waiting
from believer.deploy.server.config import Limits
from believer.deploy.server.lone_steps import Deferred, LoneSteps
from believer.deploy.server.metrics import Metrics
from believer.deploy.server.runner import BRIEF_BYTES, Runner
from believer.deploy.server.store import STALE, Store
from believer.deploy.session.engine import Engine
from believer.deploy.session.messages import parse, read_request, write_reply
from believer.deploy.session.state import SessionHead
from believer.deploy.session.step import Step
from believer.v1 import agent_pb2 as pb

Outcome = bytes | ServingError  # A serialised reply, or a refusal.
Verdict = Outcome | Deferred
Waiter = tuple[bytes, Ticket, asyncio.Future[Verdict]]

# What one batch may hold. For less than these seconds, a thread would cost more than it saves.
_BATCH_SECONDS = 0.003
_BATCH_STEPS = 128
_BATCH_BYTES = 2**19
_JOINING_ROUNDS = 8  # Bounds the delay of a batch under a flood that never pauses.
_WAITER_BYTES = 512  # Beside its request.


class Batcher:
    def __init__(self, store: Store, runner: Runner, limits: Limits, metrics: Metrics) -> None:
        self._store = store
        self._runner = runner
        self._metrics = metrics
        self.alone = LoneSteps(store, runner, limits, metrics)
        self._max_waiting_bytes = limits.max_waiting_bytes / 4
        self._waiting: dict[int, deque[Waiter]] = defaultdict(deque)  # By size, roughly.
        self._waiting_bytes = 0
        self._worker: asyncio.Task[None] | None = None
        self._sole_caller: Ticket | None = None
        self._loop = asyncio.get_running_loop()
        self._batches = 0  # Begun and not yet answered.
        self.last_active = 0.0  # By `time.perf_counter`.

    @property
    def running(self) -> bool:
        return bool(self._batches or self._worker or self.alone.busy)

    async def step(self, payload: bytes, ticket: Ticket) -> Outcome:
        """Take a serialised step. Whatever it holds beyond a little is charged to `ticket`."""
        verdict: Verdict
        if len(payload) > SMALL_BYTES:
            verdict = Deferred()
        elif ticket is self._sole_caller and not (self._worker or self._batches):
            # Nobody else has stepped since this stream last did, so there is no batch to join.
            (verdict,) = await self._answer([payload])
        else:
            verdict = await self._enqueue(payload, ticket)
        if isinstance(verdict, Deferred):
            return await self._take_alone(payload, verdict, ticket)
        return verdict

    async def steps(self, payloads: Sequence[bytes], ticket: Ticket) -> list[Outcome]:
        """`step` for several small requests at once, without a task for each."""
        futures = [self._enqueue(payload, ticket) for payload in payloads]
        verdicts: list = [await future for future in futures]
        places = [place for place, verdict in enumerate(verdicts) if type(verdict) is Deferred]
        if places:
            taking = (self._take_alone(payloads[at], verdicts[at], ticket.part()) for at in places)
            for place, outcome in zip(places, await asyncio.gather(*taking), strict=True):
                verdicts[place] = outcome
        return verdicts

    def _enqueue(self, payload: bytes, ticket: Ticket) -> asyncio.Future[Verdict]:
        future, size = self._loop.create_future(), len(payload)
        if self._waiting and self._waiting_bytes + size > self._max_waiting_bytes:
            future.set_result(too_many_waiting())
            return future
        self._waiting[size.bit_length() // 2].append((payload, ticket, future))
        self._waiting_bytes += size + _WAITER_BYTES
        if self._worker is None:
            self._worker = self._loop.create_task(self._work())
        return future

    async def _take_alone(self, payload: bytes, known: Deferred, ticket: Ticket) -> Outcome:
        outcome = await self.alone.take(payload, known, ticket)
        self.last_active = time.perf_counter()
        return outcome

    async def _work(self) -> None:
        """Its own task, so that a cancelled stream cannot take its batch down with it."""
        while self._waiting:
            await self._let_arrivals_join()
            batch = self._next_batch()
            self._sole_caller = batch[0][1] if len(batch) == 1 else None
            verdicts = await self._answer([waiter[0] for waiter in batch])
            for (_, _, future), verdict in zip(batch, verdicts, strict=True):
                if not future.cancelled():
                    future.set_result(verdict)
        self._worker = None

    async def _let_arrivals_join(self) -> None:
        """Let requests that gRPC already holds reach the queue. This never sleeps."""
        until = time.perf_counter() + _BATCH_SECONDS
        for _ in range(_JOINING_ROUNDS):
            before = self._waiting_bytes
            # One turn of the loop collects gRPC's events, and the next runs their handlers.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            if self._waiting_bytes == before or time.perf_counter() > until:
                return

    def _next_batch(self) -> list[Waiter]:
        """Each size gets an equal share, so a small request never queues behind larger ones."""
        batch: list[Waiter] = []
        shares = len(self._waiting)
        for kind in sorted(self._waiting):
            waiting, size, most = self._waiting[kind], 0, len(batch) + _BATCH_STEPS / shares
            while waiting and len(batch) < most and size < _BATCH_BYTES / shares:
                batch.append(waiting.popleft())
                size += len(batch[-1][0]) + _WAITER_BYTES
            self._waiting_bytes -= size
            if not waiting:
                del self._waiting[kind]
        return batch

    async def _answer(self, payloads: list[bytes]) -> list[Verdict]:
        started = time.perf_counter()
        self._batches += 1
        try:
            verdicts, steps, lanes = await self._take(payloads)
        except Exception as error:
            verdicts, steps, lanes = [as_refusal(error)] * len(payloads), len(payloads), 0
        finally:
            self._batches -= 1
        self.last_active = time.perf_counter()
        if steps:  # The replies go out first.
            self._loop.call_soon(self._metrics.batch, steps, lanes, self.last_active - started)
        return verdicts

    async def _take(self, payloads: list[bytes]) -> tuple[list[Verdict], int, int]:
        """Each request's verdict, how many of them are final, and how many lanes advanced."""
        verdicts: list = [None] * len(payloads)
        requests: dict[str, tuple[int, pb.StepRequest]] = {}  # By session.
        for place, payload in enumerate(payloads):
            try:
                request = parse(pb.StepRequest, payload)
            except ServingError as error:
                verdicts[place] = as_refusal(error)
                continue
            id = request.session_id
            if id in requests or id in self.alone.busy:
                verdicts[place] = Deferred()
            else:
                requests[id] = place, request

        runs = _Runs()
        places: list[int] = []
        taken: list[tuple[SessionHead, Step]] = []
        sessions = await self._store.fetch(list(requests))
        for (place, request), session in zip(requests.values(), sessions, strict=True):
            if not isinstance(session, SessionHead):
                verdicts[place] = session or Deferred()
                continue
            engine = session.engine
            try:
                step = read_request(request, engine.formats, session.lanes)
                step.digest = hashlib.sha256(payloads[place]).digest()
                repeats = session.repeats(step)
            except ServingError as error:
                verdicts[place] = as_refusal(error)
                continue
            if repeats or self._runner.has_backlog(engine, step) or not runs.admit(engine, step):
                verdicts[place] = Deferred(session, step)
            else:
                places.append(place)
                taken.append((session, step))

        lanes = 0
        if taken:
            await self._store.lend(taken)
            runs.run()
            await self._store.commit([pair for pair in taken if not pair[1].error])
            for place, (_, step) in zip(places, taken, strict=True):
                if step.error:
                    verdicts[place] = Deferred() if step.error is STALE else step.error
                else:
                    verdicts[place] = step.reply
                    lanes += step.count
        return verdicts, len(verdicts) - list(map(type, verdicts)).count(Deferred), lanes


class _Runs:
    """The runs of models that one batch makes."""

    _seconds = 0.0
    _bytes = 0

    def __init__(self) -> None:
        self._runs: list[tuple[Engine, list[Step]]] = []
        self._open: dict[Engine, tuple[list[Step], int]] = {}  # Each one's last, and its lanes.

    def admit(self, engine: Engine, step: Step) -> bool:
        """Add `step`, unless it is heavy or would make the batch long."""
        count = step.count
        steps, lanes = self._open.get(engine) or (None, 0)
        if steps is None or lanes + count > engine.run_lanes:
            steps, lanes, seconds = None, 0, engine.seconds(count)
        else:
            seconds = count * engine.lane_seconds
        reply_bytes, record_bytes = engine.reply_bytes(step), count * engine.record_bytes
        if (
            count > engine.run_lanes
            or reply_bytes > SMALL_BYTES
            or reply_bytes + record_bytes > BRIEF_BYTES
            or self._seconds + seconds > _BATCH_SECONDS
            or self._bytes + record_bytes > _BATCH_BYTES
        ):
            return False
        self._seconds += seconds
        self._bytes += record_bytes
        if steps is None:
            self._runs.append((engine, steps := []))
        steps.append(step)
        self._open[engine] = steps, lanes + count
        return True

    def run(self) -> None:
        for engine, admitted in self._runs:
            if steps := [step for step in admitted if not step.error]:
                engine.run(steps)
            for step in steps:
                if not step.error:
                    step.reply = write_reply(step)
