"""The replay that the state code, the memory and the replay algorithm learn from."""

import math

import torch
from torch import Tensor

from believer.train.data.experience import Experience
from believer.train.data.records import Record

MAX_REPLAY_BYTES = 1 << 30
HELD_OUT_ONE_IN = 8


class Transitions(Record):
    observation: list[Tensor]
    state: list[Tensor]
    action: Tensor
    reward: Tensor
    terminated: Tensor
    has_next: Tensor  # False after a truncation, where the next frame is another episode's.
    next_observation: list[Tensor]
    next_state: list[Tensor]


class Replay:
    """The latest frames of every lane, in order. Times count from the first frame ever added."""

    def __init__(self, experience: Experience, frames: int) -> None:
        """Begin with all of `experience`, or as much as fits in MAX_REPLAY_BYTES."""
        steps, self.lanes = experience.first.shape
        step_bytes = experience.nbytes // steps
        wanted = max(frames // self.lanes, steps)
        self.capacity = max(min(wanted, MAX_REPLAY_BYTES // step_bytes), 2)
        self.device = experience.first.device
        self._starts_for: tuple[int, int] | None = None
        if self.capacity == steps:  # An exact fit is taken over, not copied.
            self.frames, self.end = experience.flatten(), steps
            return
        rows = self.capacity * self.lanes
        self.frames = experience.map(lambda tensor: tensor.new_empty(rows, *tensor.shape[2:]))
        self.end = 0
        self.add(experience)

    @property
    def start(self) -> int:
        return max(0, self.end - self.capacity)

    def __len__(self) -> int:
        return (self.end - self.start) * self.lanes

    def add(self, experience: Experience) -> None:
        self.end += len(experience.first)
        kept = experience.map(lambda tensor: tensor[-self.capacity :])
        rows = self._grid(self.end - len(kept.first)).flatten()
        self.frames.map(lambda old, new: old.index_copy_(0, rows, new), kept.flatten())

    def since(self, time: int, lanes: int | None = None) -> Experience:
        """The frames [T, B] from then on, of all lanes or of the first so many."""
        return self.at(self._grid(time)[:, :lanes])

    def at(self, rows: Tensor) -> Experience:
        """The frames in these `rows`, in their shape."""
        return self.frames.map(lambda tensor: tensor[rows])

    def rows(self, times: Tensor, lanes: Tensor) -> Tensor:
        return times % self.capacity * self.lanes + lanes

    def _grid(self, start: int) -> Tensor:
        times = torch.arange(start, self.end, device=self.device)
        return self.rows(times[:, None], torch.arange(self.lanes, device=self.device))

    def _draw(self, below: int, count: int, generator: torch.Generator) -> Tensor:
        return torch.randint(below, (count,), generator=generator, device=self.device)

    def sample(self, count: int, generator: torch.Generator) -> Experience:
        return self.frames.select(self._draw(len(self), count, generator))

    def transitions(self, count: int, generator: torch.Generator) -> tuple[Transitions, Tensor]:
        """Random transitions, and which of them count."""
        drawn = self._draw(len(self) - self.lanes, count, generator)
        times, lanes = self.start + drawn // self.lanes, drawn % self.lanes
        now, after = (self.frames.select(self.rows(times + ahead, lanes)) for ahead in (0, 1))
        batch = Transitions(
            now.observation,
            now.state,
            now.action,
            now.reward,
            now.terminated,
            now.terminated | ~now.truncated,
            after.observation,
            after.state,
        )
        # A logged episode's final frame was seen, but not acted in.
        return batch, now.counted & (now.ended | ~after.first)

    def episode_starts(
        self, count: int, window: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Times and lanes from which `window` frames can be read, at ordinary episodes' starts."""
        starts = self._all_starts(window)
        times, lanes = starts[self._draw(len(starts), count, generator)].T
        return self.start + times, lanes

    def later_starts(self, count: int, window: int, generator: torch.Generator) -> Tensor:
        """Likewise for a single lane, with a density over its frames that rises from 0."""
        starts, steps = self._all_starts(window)[:, 0], self.end - self.start
        near = self._draw(steps, 2 * count, generator).reshape(2, -1).amax(0)
        following = torch.searchsorted(starts.contiguous(), near)
        return self.start + starts[following.clamp(max=len(starts) - 1)]

    def _all_starts(self, window: int) -> Tensor:
        """An environment that never ends may have none left. Any frame then serves: what follows
        a blank memory is still a history, only a shorter one.
        """
        if self._starts_for != (self.end, window):  # The search has to wait for a GPU.
            self._starts_for = (self.end, window)
            rows = self._grid(self.start)[: self.end - self.start - window + 1]
            ordinary = ~self.frames.oracle.take(rows)
            first = ordinary & self.frames.first.take(rows)
            for wanted in (first, ordinary, torch.ones_like(ordinary)):
                if len(places := wanted.nonzero()):
                    break
            self._starts = places
        return self._starts


class Streams:
    """Reads the replay in consecutive windows, so that memory can be carried between updates.

    That lets short windows teach long memories, without ever starting from a stale one. A stream
    that the replay outgrows begins anew after its episode, or it would never reach recent play.
    """

    def __init__(self, replay: Replay, count: int, window: int, memory_size: int) -> None:
        self.replay, self.window = replay, window
        self.times = torch.full((count,), -1, device=replay.device)
        self.lanes = torch.zeros_like(self.times)
        self.first_lag = torch.zeros_like(self.times)  # Steps behind the replay's end.
        self.between_episodes = torch.zeros_like(self.times, dtype=torch.bool)
        self.memory = torch.zeros(count, memory_size, device=replay.device)

    def read(self, generator: torch.Generator) -> tuple[Experience, torch.Size]:
        """The next windows, flattened, and their shape [T, B]. The caller updates `memory`."""
        replay = self.replay
        window = min(self.window, replay.end - replay.start)
        spent = (self.times < replay.start) | (self.times + window > replay.end)
        outgrown = self.between_episodes & (replay.end - self.times > self.first_lag)
        spent |= outgrown
        times, lanes = replay.episode_starts(len(spent), window, generator)
        # Among many lanes a stream gains on the end, and so reads recent play most. In a cluster's
        # single lane it never does, and has to be put there.
        if replay.lanes == 1:
            times = replay.later_starts(len(spent), window, generator).where(outgrown, times)
        self.times, self.lanes = times.where(spent, self.times), lanes.where(spent, self.lanes)
        self.first_lag = (replay.end - times).where(spent, self.first_lag)
        self.memory = self.memory.masked_fill(spent[:, None], 0)
        times = self.times + torch.arange(window, device=replay.device)[:, None]
        self.times += window
        frames = replay.frames.select(replay.rows(times, self.lanes).flatten())
        self.between_episodes = frames.ended.reshape(times.shape).any(0)
        return frames, times.shape


class Sources:
    """Where updates read from: random play, all that has been played, and the user's dataset."""

    def __init__(self, frames: int, logged: Experience | None) -> None:
        self._frames = frames
        self.stored: Replay | None = None
        self._logged = Replay(logged, 0) if logged else None
        self.random: Replay | None = None
        self.held_out: Replay | None = None

    def begin_with(self, play: Experience) -> None:
        """Pretrain on random `play`, but for some lanes that tell whether it still improves."""
        lanes = play.first.shape[1]
        held = -(-lanes // HELD_OUT_ONE_IN)
        self.held_out = Replay(play.map(lambda tensor: tensor[:, :held]), 0)
        self.random = Replay(play.map(lambda tensor: tensor[:, held % lanes :]), 0)

    def store(self, experience: Experience) -> None:
        if self.stored is None:
            self.stored = Replay(experience, self._frames)
        else:
            self.stored.add(experience)

    @property
    def latest(self) -> Replay | None:
        return self.stored or self.random

    @property
    def played(self) -> Replay:
        assert self.latest is not None
        return self.latest

    @property
    def richest(self) -> Replay:
        return self._logged or self.played

    def for_update(self, number: int, logged_share: float, random_share: float = 0) -> Replay:
        """The dataset and random play for their shares of the updates, and else what was played."""
        if self.random and numbers_in_turn(number + 1, random_share):
            return self.random
        return self.richest if numbers_in_turn(number, logged_share) else self.played


def numbers_in_turn(turn: int, per_turn: float) -> range:
    """The whole numbers that fall in one turn, when each turn adds `per_turn`."""
    return range(math.floor((turn - 1) * per_turn), math.floor(turn * per_turn))
