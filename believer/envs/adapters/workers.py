"""Lanes spread over forked processes, for environments that are slow to step.

Arrays pass through shared memory. Forking lets a task be any callable without pickling it.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.util import Finalize
from typing import Any

import numpy as np

from believer.envs.adapters.base import Adapter, lane_seeds
from believer.envs.adapters.single import EnvLanes
from believer.envs.beliefs import DiscreteBelief, ExactBelief, GaussianBelief
from believer.envs.discovery.layout import Layout
from believer.envs.forks import Fork, seed_global_generators, shared_array
from believer.envs.hooks import Call, Sums
from believer.envs.simulator import Frame, Simulator, SimulatorError, StepResult
from believer.spec import Field


class _Board:
    """One step's inputs and results for every lane, in memory that forked processes share."""

    def __init__(self, layout: Layout, lanes: int) -> None:
        def arrays(fields: Sequence[Field]) -> list[np.ndarray]:
            return [shared_array((lanes, *field.shape), field.dtype) for field in fields]

        interface = layout.interface
        self.frame, self.final = (
            Frame(
                arrays(interface.observation),
                arrays(layout.state),
                shared_array((lanes, interface.mask_size), bool) if interface.masked else None,
            )
            for _ in range(2)
        )
        (self.action,) = arrays([interface.action])
        self.reward = shared_array((lanes,), np.float64)
        self.cut, self.terminated, self.truncated, self.success = shared_array((4, lanes), bool)
        self.first, self.counted, self.over = shared_array((3, lanes), bool)


class WorkerLanes(Adapter):
    def __init__(
        self, make_lanes: Callable[[int], EnvLanes], layout: Layout, lanes: int, workers: int
    ) -> None:
        super().__init__(layout, lanes)
        self._board = _Board(layout, lanes)
        self._everyone = np.arange(lanes)
        ends = [lanes // self.team * index // workers * self.team for index in range(workers + 1)]
        self._shares = [slice(*pair) for pair in itertools.pairwise(ends)]
        self._forks: list[Fork] = []
        # This also runs when the simulator is dropped, and at exit before children are waited for.
        # It does nothing in a later fork of this process.
        self._stop = Finalize(self, Fork.close_all, (self._forks,), exitpriority=0)
        try:
            for share in self._shares:
                self._forks.append(Fork(functools.partial(_work, make_lanes, self._board, share)))
            self._collect()
        except BaseException:
            self.close()
            raise
        self.notes.append(f"The environments run in {workers} worker process(es).")

    def reset(self, seed: int) -> Frame:
        self._collect()
        seeds = lane_seeds(seed, self.lanes)
        for fork, share in zip(self._forks, self._shares, strict=True):
            fork.ask("reset", seeds[share])
        self._collect()
        return self._board.frame.select(self._everyone)

    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> StepResult:
        self._collect()
        board = self._board
        board.action[:] = actions
        board.cut[:] = False if cut is None else cut
        for fork in self._forks:
            fork.ask("step")
        reported_success = any(self._collect())
        terminated, truncated = board.terminated.copy(), board.truncated.copy()
        return StepResult(
            frame=board.frame.select(self._everyone),
            first=board.first.copy(),
            reward=board.reward.copy(),
            terminated=terminated,
            truncated=truncated,
            counted=board.counted.copy(),
            final=board.final.select(truncated) if truncated.any() else None,
            success=board.success.copy() if reported_success else None,
            over=board.over.copy() if self.team > 1 else None,
        )

    def exact_belief(self, lane: int) -> ExactBelief | None:
        self._collect()
        index = next(i for i, share in enumerate(self._shares) if lane < share.stop)
        self._forks[index].ask("belief", int(lane) - self._shares[index].start)
        match self._collect():
            case [{"mean": mean, "covariance": covariance}]:
                return GaussianBelief(np.array(mean), np.array(covariance))
            case [{"states": states, "probabilities": probabilities}]:
                arrays = [np.array(s, f.dtype) for s, f in zip(states, self.state, strict=True)]
                return DiscreteBelief(arrays, np.array(probabilities))
        return None

    def call(self, call: Call) -> list[Any]:
        return [result for results in self._ask_all("call", *call) for result in results]

    def catch_up(self, calls: Iterable[Call]) -> None:
        """A fork plays with these very workers."""

    def take_infos(self) -> Sums:
        for sums in self._ask_all("infos"):
            for name, (total, count) in sums.items():
                self._tally.count(name, total, count)
        return self._tally.take()

    def opener_for_fork(self) -> Callable[[], Simulator] | None:
        return lambda: self

    def close(self) -> None:
        self._stop()

    def _ask_all(self, command: str, *arguments: Any) -> list[Any]:
        self._collect()
        for fork in self._forks:
            fork.ask(command, *arguments)
        try:
            return self._collect()
        except SimulatorError:
            for fork in self._forks:  # The rest would give the same error to the next step.
                with suppress(SimulatorError):
                    _ = fork.owes_answer and fork.answer()
            raise

    def _collect(self) -> list[Any]:
        """Wait for every answer that is due, including any that an interruption left behind."""
        return [fork.answer() for fork in self._forks if fork.owes_answer]


def _work(
    make_lanes: Callable[[int], EnvLanes], board: _Board, share: slice, stack: ExitStack
) -> dict[str, Callable[..., Any]]:
    """A worker's commands, over its `share` of the lanes."""
    lanes = stack.enter_context(make_lanes(share.stop - share.start))

    def reset(seeds: list[int]) -> None:
        seed_global_generators(seeds[0])
        board.frame.assign(share, lanes.reset_lanes(seeds))

    def step() -> bool:
        step = lanes.step(board.action[share], board.cut[share])
        board.frame.assign(share, step.frame)
        board.reward[share] = step.reward
        board.terminated[share], board.truncated[share] = step.terminated, step.truncated
        board.first[share], board.counted[share] = step.first, step.counted
        board.over[share] = False if step.over is None else step.over
        board.success[share] = False if step.success is None else step.success
        if step.final is not None:
            board.final.assign(share.start + np.flatnonzero(step.truncated), step.final)
        return step.success is not None

    def belief(lane: int) -> dict[str, Any] | None:
        exact = lanes.exact_belief(lane)
        return None if exact is None else dataclasses.asdict(exact)

    def call(*parts: Any) -> list[Any]:
        return lanes.call(Call(*parts))

    return {"reset": reset, "step": step, "belief": belief, "call": call, "infos": lanes.take_infos}
