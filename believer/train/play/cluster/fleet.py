"""A run's collectors, as they come and go. A thread attends to each, so that it is given its next
piece while the learner learns.
"""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from believer.envs.hooks import Call
from believer.envs.simulator import SimulatorError
from believer.train.data.records import from_bytes
from believer.train.play.cluster.joining import DYING_SECONDS, last_line
from believer.train.play.cluster.node import Answer, Job, Node
from believer.train.play.cluster.shift import Piece, Shift
from believer.train.run.stopping import Stop

TICK_SECONDS, HIRING_SECONDS, CLOSING_SECONDS = 0.1, 1.0, 3.0
LONELY_SECONDS = 30  # With no collector, before the user is told.

Actor = Any


class Fleet:
    def __init__(
        self,
        sources: bytes,
        task: Any,  # In Ray's store.
        opening: tuple[Any, ...],
        cpus: int,
        wanted: Callable[[], int],
        stop: Stop,
        say: Callable[[str], None],
    ) -> None:
        """Keeps the `wanted` number of collectors, each with `cpus`, opened with `opening`."""
        self._task, self._opening, self._wanted = task, opening, wanted
        self._stop, self._say = stop, say
        self._remote, self._sources = ray.remote(num_cpus=cpus)(Node), ray.put(sources)
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._hired: dict[Actor, threading.Thread] = {}
        self._ready: list[Actor] = []
        self._shift: Shift | None = None
        self._calls: list[Call] = []
        self._facts: list[Any] | None = None  # What the first collector said as it opened.
        self._error: BaseException | None = None
        self._deaths = 0  # Since a piece last arrived.
        self._most_hired = 0
        self._news: list[str] = []
        self._hirer = threading.Thread(target=self._guarded, args=(self._hire,), daemon=True)
        self._hirer.start()

    def __len__(self) -> int:
        return len(self._ready)

    def facts(self) -> list[Any]:
        return self._wait(lambda: self._facts)

    @contextmanager
    def working(self, shift: Shift) -> Iterator[None]:
        with self.changing():
            self._shift = shift
        try:
            yield
        finally:
            self._shift = None

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Around a change to the shift."""
        with self._changed:
            yield
            self._changed.notify_all()

    def take(self, shift: Shift, count: int) -> list[Piece]:
        return self._wait(lambda: shift.take(count))

    def call(self, call: Call) -> list[Any]:
        """Make it on every collector's environments, and on those of any that joins later."""
        with self._changed:
            self._calls.append(call)
            asked = [_ask(actor, "call", *call) for actor in self._ready]
        with self._stop.waiting():
            while futures.wait(asked, TICK_SECONDS).not_done:
                self._stop.check()
        results = []
        for each in asked:
            with suppress(RayError):  # Its thread sees to a collector that is lost.
                results += _answer(each)[0]
        return results

    def close(self) -> None:
        with self.changing():
            self._closed.set()
        self._hirer.join(CLOSING_SECONDS)
        hired = dict(self._hired)
        with suppress(OSError, RayError):  # Without its head, the cluster has ended them.
            futures.wait([_ask(actor, "close") for actor in list(self._ready)], CLOSING_SECONDS)
            for actor in hired:
                ray.kill(actor)
        until = time.monotonic() + CLOSING_SECONDS
        for thread in hired.values():
            thread.join(max(until - time.monotonic(), 0))

    def _wait(self, result: Callable[[], Any]) -> Any:
        """In the learner's thread, until `result` is not None."""
        lonely_at = time.monotonic() + LONELY_SECONDS
        with self._stop.waiting():
            while True:
                if self._error:
                    raise self._error
                with self._changed:
                    if (found := result()) is None:
                        self._changed.wait(TICK_SECONDS)
                    else:
                        self._changed.notify_all()
                    news, self._news = self._news, []
                if not self._ready and time.monotonic() > lonely_at:
                    news, lonely_at = [*news, "Waiting for a free CPU on the cluster."], math.inf
                for line in dict.fromkeys(news):
                    self._say(line)
                if found is not None:
                    return found
                self._stop.check()

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        """What goes wrong in a thread is raised in the learner's."""
        try:
            work(*arguments)
        except (RayError, ConnectionError) as error:
            self._error = self._error or SimulatorError(f"the cluster failed: {last_line(error)}")
        except Exception as error:
            self._error = self._error or error

    def _hire(self) -> None:
        while not self._closed.is_set():
            for _ in range(self._wanted() - len(self._hired)):
                actor = self._remote.remote(self._sources)
                thread = threading.Thread(
                    target=self._guarded, args=(self._attend, actor), daemon=True
                )
                self._hired[actor] = thread
                self._most_hired = max(self._most_hired, len(self._hired))
                thread.start()
            self._closed.wait(HIRING_SECONDS)

    def _attend(self, actor: Actor) -> None:
        try:
            try:
                if self._open(actor):
                    self._keep_busy(actor)
            except SimulatorError:
                if not self._closed.wait(DYING_SECONDS):
                    _answer(_ask(actor, "catch_up"))
                    raise
        except RayTaskError:
            raise
        except RayError as error:
            if not self._closed.is_set():
                self._lose(actor, error)

    def _open(self, actor: Actor) -> bool:
        """A collector that fails where others have worked stays hired, or it would be retried."""
        try:
            facts = _answer(_ask(actor, "open", *self._opening, payload=self._task))[0]
            if self._facts and facts[:2] != self._facts[:2]:
                raise SimulatorError("its environment's spaces differ from the other nodes'")
        except SimulatorError as error:
            with self.changing():
                if self._facts:
                    self._news.append(f"A collector is left out: {error}")
                else:
                    self._error = SimulatorError(f"on a node of the cluster, {error}")
            return False
        with self.changing():
            if self._calls:
                _ask(actor, "catch_up", *self._calls)
            self._facts = self._facts or facts
            self._ready.append(actor)
        return True

    def _claim(self, actor: Actor) -> tuple[Shift, Job, Any] | None:
        """Wait for its next piece, and give the weights to play that with."""
        with self._changed:
            while not self._closed.is_set():
                if (shift := self._shift) and (job := shift.claim(actor)):
                    return shift, job, shift.weights
                self._changed.wait()
        return None

    def _keep_busy(self, actor: Actor) -> None:
        known = None  # The weights that it has.
        while claimed := self._claim(actor):
            shift, job, weights = claimed
            has_them, known = weights is known and not job.networks, weights
            asked = _ask(actor, "begin", *job, payload=None if has_them else weights)
            while not self._closed.is_set():
                (steps, notes), arrays = _answer(asked)
                piece = Piece(job.stream, notes, from_bytes(arrays)) if arrays else None
                with self._changed:
                    shift.played += steps
                    if piece:
                        shift.deliver(actor, piece)
                        self._deaths = 0
                        self._changed.notify_all()
                if piece or shift is not self._shift:
                    break
                asked = _ask(actor, "go_on")

    def _lose(self, actor: Actor, error: RayError) -> None:
        ray.kill(actor)  # It may only be out of reach.
        with self.changing():
            if self._shift:
                self._shift.lose(actor)
            if actor in self._ready:
                self._ready.remove(actor)
                self._news.append("A collector was lost, with the piece that it was playing.")
            del self._hired[actor]
            self._deaths += 1
            # A lost node takes many at once, but not those that replace them.
            if self._deaths > 2 * self._most_hired:
                raise SimulatorError(
                    "the cluster's collectors keep dying. The environment may crash its process, "
                    f"or the nodes may lack believer or memory. Ray says: {last_line(error)[:200]}"
                )


def _ask(actor: Actor, command: str, *arguments: Any, payload: Any = None) -> futures.Future:
    return actor.ask.remote(json.dumps([command, *arguments]), payload).future()


def _answer(asked: futures.Future) -> Answer:
    text, arrays = asked.result()
    if "error" in (reply := json.loads(text)):
        raise SimulatorError(reply["error"])
    return reply["result"], arrays
