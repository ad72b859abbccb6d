"""The one view of an environment that training and evaluation use, whatever lies behind it."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from believer.envs.beliefs import ExactBelief
from believer.envs.hooks import Call, Sums
from believer.errors import BelieverError
from believer.spec import Field, Interface


class SimulatorError(BelieverError):
    """The environment raised, died or returned something that it must not."""


@contextmanager
def blaming_environment(doing: str) -> Iterator[None]:
    """Turn what someone else's code raises into a short error that says where it arose."""
    try:
        yield
    except BelieverError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = Path(__file__).parents[1]
        theirs = [frame for frame in frames if ours not in Path(frame.filename).parents]
        where = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
        raise SimulatorError(
            f"the environment failed while {doing}: {type(error).__name__}: {error}{where}"
        ) from error


@dataclass(frozen=True, slots=True)
class Frame:
    """What B lanes show at one moment. The arrays are the caller's to keep."""

    observation: list[np.ndarray]  # One [B, *shape] array for each field, in the field's dtype.
    state: list[np.ndarray]  # Likewise; empty when the state was not asked for.
    mask: np.ndarray | None  # [B, mask_size] bool

    def arrays(self) -> list[np.ndarray]:
        return [*self.observation, *self.state, *([] if self.mask is None else [self.mask])]

    def assign(self, lanes: np.ndarray | slice, part: Frame) -> None:
        """Overwrite some lanes with a frame that holds just those."""
        for whole, values in zip(self.arrays(), part.arrays(), strict=True):
            whole[lanes] = values

    def select(self, lanes: np.ndarray) -> Frame:
        """A copy of some lanes, named by a boolean mask or by indices."""
        return Frame(
            [array[lanes] for array in self.observation],
            [array[lanes] for array in self.state],
            None if self.mask is None else self.mask[lanes],
        )


@dataclass(frozen=True, slots=True)
class StepResult:
    """The result of one action in each lane. Lanes restart by themselves."""

    frame: Frame  # What to act on next.
    first: np.ndarray  # [B] bool: `frame` begins an episode.
    reward: np.ndarray  # [B] float64
    terminated: np.ndarray  # [B] bool
    truncated: np.ndarray  # [B] bool, never together with `terminated`.
    # [B] bool: False where the action was ignored, because a vector environment spent this step on
    # a reset or the lane's agent is away. The reward is then 0 and neither ending is set.
    counted: np.ndarray
    # The last frame of each truncated lane, in lane order; None if none is. Nothing is chosen
    # there, so its mask allows everything.
    final: Frame | None
    # [B] bool, to be read where an episode ends. None if no episode that ended reported it.
    success: np.ndarray | None
    # [B] bool, where lanes share environments: the lane's has ended its episode and begun another.
    over: np.ndarray | None = None


class Simulator(ABC):
    """A batch of lanes, each playing one episode after another."""

    lanes: int
    team: int = 1  # So many lanes in a row are the agents of one environment.
    interface: Interface
    state: tuple[Field, ...]
    notes: list[str]  # For the user: where the state was found, and what was left out.
    time_limit: int | None  # Steps in the longest episode, where the environment declares it.
    reward_threshold: float | None = None  # The return at which it counts as solved.
    seconds_per_frame = 0.0  # With all lanes at work. Zero where it is too little to measure.
    waits = False  # A step mostly waits, so more worker processes than cores help.

    @abstractmethod
    def reset(self, seed: int) -> Frame:
        """Begin an episode in every lane. Different seeds give unrelated episodes."""

    @abstractmethod
    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> StepResult:
        """Take `actions`, [B, *shape] in the environment's own form.

        `cut` [B] asks to truncate those lanes' episodes after this step. A native vector
        environment cannot, and goes on.
        """

    def use_tensors(self) -> bool:
        """Ask for frames as tensors on the simulator's device. If True, actions may be so too."""
        return False

    def cuttable(self, cut: np.ndarray) -> np.ndarray:
        """The lanes that asking for `cut` would truncate, if any can be."""
        return cut

    def exact_belief(self, lane: int) -> ExactBelief | None:
        """The true distribution of a lane's current state, where the environment offers it."""
        return None

    def best_return(self) -> float | None:
        """The highest mean return that any policy can reach, where it is known."""
        return None

    @abstractmethod
    def call(self, call: Call) -> list[Any]:
        """Make a call on each environment, and give their packed results. A batch is one."""

    def catch_up(self, calls: Iterable[Call]) -> None:
        """Repeat the calls that were made on a fork's lanes, so that these are set alike."""
        for call in calls:
            with suppress(BelieverError):  # It may ask about episodes that these never played.
                self.call(call)

    def take_infos(self) -> Sums:
        """The numbers in the steps' infos, added up since this was last asked."""
        return {}

    def opener_for_fork(self) -> Callable[[], Simulator] | None:
        """How a forked process gets these lanes to play, while this one leaves them alone.

        None where that cannot be done safely: a user's object may rely on threads or a GPU.
        """
        return None

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
