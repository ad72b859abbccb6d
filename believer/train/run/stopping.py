"""Stopping a run with its work saved: on a signal, and when the environment no longer answers."""

import math
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import believer
from believer.envs.simulator import SimulatorError
from believer.errors import BelieverError

SIGNALS = (signal.SIGINT, signal.SIGTERM)
SIGNAL_GRACE = 2.0  # Seconds that the environment gets to answer, after a signal,
DEADLINE_GRACE = 10.0  # and once the minutes are over: this, or thrice its slowest answer.
LAST_RESORT = 5.0  # Seconds more, for code that no signal interrupts.
_TICK = 0.2


class Interrupted(BelieverError):
    """Ctrl-C or SIGTERM stopped the run."""


class Abandoned(BaseException):
    """Unwinds whatever is running. An environment's `except Exception` lets it pass."""


class Stop:
    """Holds a signal until the run is between updates, unless that is long in coming."""

    def __init__(self) -> None:
        self.deadline = math.inf  # By time.monotonic.
        self.rescue: Callable[[], str] = str  # Saves the run, and says how to go on with it.
        self._signal: signal.Signals | None = None
        self._signalled_at = math.inf
        self._waiting_since = math.inf
        self._slowest = 0.0
        self._handled, self._overdue, self._leaving = False, False, False

    def check(self) -> None:
        if self._signal:
            self._leaving = True
            raise Interrupted(f"stopped by {self._signal.name}")

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Around a call into the environment, which may never return."""
        self._waiting_since = began = time.monotonic()
        try:
            yield
        finally:
            self._waiting_since = math.inf
            self._slowest = max(self._slowest, time.monotonic() - began)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Turn any way of stopping into an error that names its cause, and save the run first."""
        try:
            yield
        except (SimulatorError, Interrupted, Abandoned) as error:
            self._leaving = True
            cause = error.args[0] if isinstance(error, Abandoned) else error
            raise type(cause)(f"{cause}\n{self.rescue()}".strip()) from error

    def _cause(self, stack: traceback.StackSummary) -> BelieverError:
        hung = ""
        if (waited := time.monotonic() - self._waiting_since) > 0:
            ours = (Path(believer.__file__).parent, Path(os.__file__).parent)
            inside = _after_ours(stack, ours[0])
            theirs = [f for f in inside if ours[1] not in Path(f.filename).parents[:2]]
            where = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
            hung = f"the environment had not answered for {waited:.0f} s{where}"
        if self._signal is None:
            return SimulatorError(f"the minutes ran out, and {hung}")
        return Interrupted(f"stopped by {self._signal.name}" + f"; {hung}" * bool(hung))

    def _handle(self, number: int, frame: object) -> None:
        if not self._overdue:
            self._note(number)
        insists, self._handled = self._handled or self._overdue, True
        if insists and not self._leaving:
            self._leaving = True
            raise Abandoned(self._cause(traceback.extract_stack(frame)))  # type: ignore[arg-type]

    def _note(self, number: int) -> None:
        if self._signal is None:
            self._signal, self._signalled_at = signal.Signals(number), time.monotonic()

    def _late_by(self) -> float:
        since = self._waiting_since
        patience = max(DEADLINE_GRACE, 3 * self._slowest)
        due = min(
            max(since, self._signalled_at) + SIGNAL_GRACE, max(since + patience, self.deadline)
        )
        return time.monotonic() - due

    def _watch(self, signals: socket.socket, main: int) -> None:
        """In a thread, since Python's handlers wait for the main thread to run Python again."""
        while True:
            with suppress(TimeoutError):
                if not (received := signals.recv(1)):
                    return
                if received[0] in SIGNALS and not self._overdue:
                    self._note(received[0])
            if self._late_by() > LAST_RESORT and self._overdue:
                cause = self._cause(traceback.extract_stack(sys._current_frames()[main]))
                print(f"error: {cause}\n{self.rescue()}".strip(), file=sys.stderr, flush=True)
                os._exit(1)
            if self._late_by() > 0 and not self._overdue:
                self._overdue = True
                signal.pthread_kill(main, signal.SIGINT)


def _after_ours(stack: traceback.StackSummary, package: Path) -> list[traceback.FrameSummary]:
    last = max(at for at, frame in enumerate(stack) if package in Path(frame.filename).parents)
    return stack[last + 1 :]


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Only the main thread gets signals, so a run in another cannot be stopped."""
    stop = Stop()
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                undo.callback(signal.signal, number, signal.signal(number, stop._handle))
            reader, writer = map(undo.enter_context, socket.socketpair())
            reader.settimeout(_TICK)
            writer.setblocking(False)
            watcher = threading.Thread(target=stop._watch, args=(reader, threading.get_ident()))
            watcher.start()
            undo.callback(watcher.join)
            undo.callback(writer.shutdown, socket.SHUT_WR)
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        yield stop
