"""A forked process that answers commands. Its pipe carries JSON and plain bytes, never a pickle."""

import contextlib
import json
import math
import mmap
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from believer.envs.simulator import SimulatorError
from believer.errors import BelieverError

CAN_FORK = "fork" in multiprocessing.get_all_start_methods()
_CLOSING_SECONDS = 2.0
_WATCH_SECONDS = 0.25

# Runs in the child. It puts whatever must be closed on the stack, and gives the commands by name.
Start = Callable[[contextlib.ExitStack], Mapping[str, Callable[..., Any]]]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shared_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros in memory that later forks share."""
    memory = mmap.mmap(-1, max(1, math.prod(shape) * np.dtype(dtype).itemsize))
    return np.ndarray(shape, dtype, memory)


def seed_global_generators(seed: int) -> None:
    """Forks inherit these, and would draw the same numbers as each other and as their parent."""
    np.random.seed(seed)
    random.seed(seed)


class Fork:
    """Each command has one answer. The first answer, which is None, says that `start` worked."""

    def __init__(self, start: Start) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._parent = os.getpid()
        self._process = context.Process(target=_serve, args=(start, theirs, self._parent))
        self._process.start()
        theirs.close()
        self.owes_answer = True

    def ask(self, command: str, *arguments: Any) -> None:
        self.owes_answer = True
        with contextlib.suppress(OSError):  # A dead process is reported when its answer is due.
            self._pipe.send_bytes(json.dumps([command, *arguments]).encode())

    def answers_within(self, seconds: float) -> bool:
        return self._pipe.poll(seconds)

    def answer(self) -> Any:
        try:
            answer = json.loads(self._pipe.recv_bytes())
            result = self._pipe.recv_bytes() if answer.get("bytes") else answer.get("result")
        except EOFError, OSError:
            raise SimulatorError(f"the environment's process died{self._cause()}") from None
        self.owes_answer = False
        if "error" in answer:
            raise SimulatorError(answer["error"])
        return result

    def _cause(self) -> str:
        if os.getpid() != self._parent:  # Only a parent is told.
            return ""
        self._process.join(_CLOSING_SECONDS)
        code = self._process.exitcode or 0
        return f" ({signal.strsignal(-code)})" if code < 0 else f" (exit code {code})"

    @staticmethod
    def close_all(forks: Iterable[Fork]) -> None:
        for fork in forks:
            fork.ask("close")
        deadline = time.monotonic() + _CLOSING_SECONDS
        for fork in forks:
            with contextlib.suppress(EOFError, OSError):
                # A child cannot get to "close" while it is blocked on sending a long answer.
                while fork._pipe.poll(max(0, deadline - time.monotonic())):
                    fork._pipe.recv_bytes()
            fork._process.join(max(0, deadline - time.monotonic()))
            fork._process.kill()
            fork._process.join()
            fork._pipe.close()


def _serve(start: Start, pipe: Connection, parent: int) -> None:
    # Signals sent to the whole group are for the parent, which saves its work and then closes
    # us. A handler, unlike SIG_IGN, is not inherited by programs that an environment starts.
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    # Another thread, such as a progress bar's, may have held their lock as the process forked.
    sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    commands: dict[str, Callable[..., Any]] = {}
    with contextlib.suppress(EOFError, OSError), contextlib.ExitStack() as stack:
        if _reply(pipe, lambda: commands.update(start(stack))):
            while (message := json.loads(pipe.recv_bytes())) != ["close"]:
                _reply(pipe, commands[message[0]], *message[1:])


def _reply(pipe: Connection, command: Callable[..., Any], *arguments: Any) -> bool:
    try:
        result = command(*arguments)
    except BelieverError as error:
        pipe.send_bytes(json.dumps({"error": str(error)}).encode())
        return False
    if isinstance(result, bytes):
        pipe.send_bytes(b'{"bytes": true}')
        pipe.send_bytes(result)
    else:
        pipe.send_bytes(json.dumps({"result": result}, default=np.ndarray.tolist).encode())
    return True


def _exit_with(parent: int) -> None:
    """End this process once its parent is gone, even in the middle of a step that never returns."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)
