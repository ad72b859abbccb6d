"""Deadlines for single steps, since gRPC's own cover only whole streams."""

import math
import threading
import time
import weakref
from typing import Protocol


class Cancellable(Protocol):
    def cancel(self) -> None:
        """Called from the watchdog's thread."""


class Watchdog:
    """Cancels streams whose reply is overdue.

    A step wakes this thread only if its deadline is the earliest, which with a steady timeout
    happens about once per timeout. That is much cheaper than a timer for each step.
    """

    def __init__(self, owner: object) -> None:
        self._deadlines: dict[Cancellable, float] = {}
        self._next_check = math.inf
        self._changed = threading.Event()
        self._stopped = False
        threading.Thread(target=self._run, name="believer-deadlines", daemon=True).start()
        weakref.finalize(owner, self.stop)

    def watch(self, stream: Cancellable, deadline: float) -> None:
        self._deadlines[stream] = deadline
        if deadline < self._next_check:
            self._changed.set()

    def release(self, stream: Cancellable) -> bool:
        """Stop watching. False if the stream's deadline got there first."""
        return self._deadlines.pop(stream, None) is not None

    def stop(self) -> None:
        self._stopped = True
        self._changed.set()

    def _run(self) -> None:
        while True:
            # In this order, a new deadline is either in the copy below or sets the event.
            self._next_check = math.inf
            self._changed.clear()
            if self._stopped:
                return
            now, earliest = time.monotonic(), math.inf
            for stream, deadline in self._deadlines.copy().items():
                if deadline > now:
                    earliest = min(earliest, deadline)
                elif self.release(stream):
                    stream.cancel()
            self._next_check = earliest
            self._changed.wait(min(earliest - now, 3600))
