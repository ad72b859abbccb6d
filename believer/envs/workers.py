"""Lanes spread over forked processes, for environments that are slow to step.

Arrays pass through shared memory, and the pipes carry only JSON. Forking lets a task be any
callable without pickling it.
"""

import contextlib
import dataclasses
import json
import math
import mmap
import multiprocessing
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from typing import Any

import numpy as np

from believer.envs.adapter import Adapter, lane_seeds
from believer.envs.beliefs import DiscreteBelief, ExactBelief, GaussianBelief
from believer.envs.lanes import EnvLanes
from believer.envs.layout import Layout
from believer.envs.simulator import Frame, SimulatorError, Step
from believer.errors import BelieverError
from believer.spec import Field

CAN_FORK = "fork" in multiprocessing.get_all_start_methods()
_CLOSING_SECONDS = 2.0
_WATCH_SECONDS = 0.25


def _shared(lanes: int, dtype: Any, shape: tuple[int, ...] = ()) -> np.ndarray:
    memory = mmap.mmap(-1, lanes * math.prod(shape) * np.dtype(dtype).itemsize)
    return np.ndarray((lanes, *shape), dtype, memory)


class _Board:
    """One step's inputs and results for every lane, in memory that forked processes share."""

    def __init__(self, layout: Layout, lanes: int) -> None:
        def arrays(fields: Sequence[Field]) -> list[np.ndarray]:
            return [_shared(lanes, field.dtype, field.shape) for field in fields]

        interface = layout.interface
        self.frame, self.final = (
            Frame(
                arrays(interface.observation),
                arrays(layout.state),
                _shared(lanes, bool, (interface.mask_size,)) if interface.masked else None,
            )
            for _ in range(2)
        )
        (self.action,) = arrays([interface.action])
        self.cut = _shared(lanes, bool)
        self.reward = _shared(lanes, np.float64)
        self.terminated, self.truncated, self.success = (_shared(lanes, bool) for _ in range(3))


class WorkerLanes(Adapter):
    def __init__(
        self, make_lanes: Callable[[int], EnvLanes], layout: Layout, lanes: int, workers: int
    ) -> None:
        super().__init__(layout, lanes)
        self._board = _Board(layout, lanes)
        self._everyone = np.arange(lanes)
        self._shares = [
            slice(lanes * index // workers, lanes * (index + 1) // workers)
            for index in range(workers)
        ]
        self._workers: list[tuple[BaseProcess, Connection]] = []
        self._unanswered: set[int] = set()
        # This also runs when the simulator is dropped, and at exit before children are waited for.
        self._stop = Finalize(self, _stop, (self._workers,), exitpriority=0)
        context = multiprocessing.get_context("fork")
        try:
            for index, share in enumerate(self._shares):
                ours, theirs = context.Pipe()
                worker = _Worker(theirs, self._board, share)
                process = context.Process(target=worker.run, args=(make_lanes, os.getpid()))
                process.start()
                theirs.close()
                self._workers.append((process, ours))
                self._unanswered.add(index)
            self._collect()
        except BaseException:
            self.close()
            raise
        self.notes.append(f"The environments run in {workers} worker process(es).")

    def reset(self, seed: int) -> Frame:
        self._collect()
        seeds = lane_seeds(seed, self.lanes)
        for index, share in enumerate(self._shares):
            self._send(index, "reset", seeds[share])
        self._collect()
        return self._board.frame.select(self._everyone)

    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> Step:
        self._collect()
        board = self._board
        board.action[:] = actions
        board.cut[:] = False if cut is None else cut
        for index in range(len(self._workers)):
            self._send(index, "step")
        reported_success = any(self._collect())
        terminated, truncated = board.terminated.copy(), board.truncated.copy()
        return Step(
            frame=board.frame.select(self._everyone),
            first=terminated | truncated,
            reward=board.reward.copy(),
            terminated=terminated,
            truncated=truncated,
            counted=np.ones(self.lanes, bool),
            final=board.final.select(truncated) if truncated.any() else None,
            success=board.success.copy() if reported_success else None,
        )

    def exact_belief(self, lane: int) -> ExactBelief | None:
        self._collect()
        index = next(i for i, share in enumerate(self._shares) if lane < share.stop)
        self._send(index, "belief", int(lane) - self._shares[index].start)
        match self._collect():
            case [{"mean": mean, "covariance": covariance}]:
                return GaussianBelief(np.array(mean), np.array(covariance))
            case [{"states": states, "probabilities": probabilities}]:
                arrays = [np.array(s, f.dtype) for s, f in zip(states, self.state, strict=True)]
                return DiscreteBelief(arrays, np.array(probabilities))
        return None

    def close(self) -> None:
        self._stop()

    def _send(self, index: int, *message: Any) -> None:
        self._unanswered.add(index)
        with contextlib.suppress(OSError):  # A dead worker is reported when its answer is due.
            self._workers[index][1].send_bytes(json.dumps(message).encode())

    def _collect(self) -> list[Any]:
        """Wait for every answer that is due, including any that an interruption left behind."""
        results = []
        for index in sorted(self._unanswered):
            process, pipe = self._workers[index]
            try:
                answer = json.loads(pipe.recv_bytes())
            except (EOFError, OSError):
                process.join(_CLOSING_SECONDS)
                code = process.exitcode or 0
                cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
                raise SimulatorError(f"the environment's process died ({cause})") from None
            self._unanswered.remove(index)
            if "error" in answer:
                raise SimulatorError(answer["error"])
            results.append(answer["result"])
        return results


def _stop(workers: list[tuple[BaseProcess, Connection]]) -> None:
    for _, pipe in workers:
        with contextlib.suppress(OSError):
            pipe.send_bytes(json.dumps(["close"]).encode())
    deadline = time.monotonic() + _CLOSING_SECONDS
    for process, pipe in workers:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
        pipe.close()


class _Worker:
    """The child's side: it answers each command with a result or an error."""

    def __init__(self, pipe: Connection, board: _Board, share: slice) -> None:
        self._pipe, self._board, self._share = pipe, board, share

    def run(self, make_lanes: Callable[[int], EnvLanes], parent: int) -> None:
        # Signals sent to the whole group are for the parent, which saves its work and then closes
        # us. A handler, unlike SIG_IGN, is not inherited by programs that an environment starts.
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()

        def build() -> None:
            self._lanes = make_lanes(self._share.stop - self._share.start)

        commands: dict[str, Callable[..., Any]] = {
            "reset": self._reset,
            "step": self._step,
            "belief": self._belief,
        }
        with contextlib.suppress(EOFError, OSError):
            if not self._answer(build):
                return
            with self._lanes:
                while (message := json.loads(self._pipe.recv_bytes())) != ["close"]:
                    self._answer(commands[message[0]], *message[1:])

    def _answer(self, command: Callable[..., Any], *args: Any) -> bool:
        try:
            answer = {"result": command(*args)}
        except BelieverError as error:
            answer = {"error": str(error)}
        self._pipe.send_bytes(json.dumps(answer, default=np.ndarray.tolist).encode())
        return "result" in answer

    def _reset(self, seeds: list[int]) -> None:
        # Forks inherit the global generators, and would draw the same numbers as each other.
        np.random.seed(seeds[0])
        random.seed(seeds[0])
        self._board.frame.assign(self._share, self._lanes.reset_lanes(seeds))

    def _step(self) -> bool:
        board, share = self._board, self._share
        step = self._lanes.step(board.action[share], board.cut[share])
        board.frame.assign(share, step.frame)
        board.reward[share] = step.reward
        board.terminated[share], board.truncated[share] = step.terminated, step.truncated
        board.success[share] = False if step.success is None else step.success
        if step.final is not None:
            board.final.assign(share.start + np.flatnonzero(step.truncated), step.final)
        return step.success is not None

    def _belief(self, lane: int) -> dict[str, Any] | None:
        belief = self._lanes.exact_belief(lane)
        return None if belief is None else dataclasses.asdict(belief)


def _exit_with(parent: int) -> None:
    """End this process once its parent is gone, even in the middle of a step that never returns."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)
