"""Lays play that arrived out of step into blocks, whose lanes each hold episodes end to end.

Where an episode has to be split, its remainder is marked `first`. What follows a blank memory is
still a history, only a shorter one.
"""

import itertools
from collections.abc import Iterable, Sequence
from operator import itemgetter

import torch

from believer.train.data.experience import Experience
from believer.train.data.replay import Sources

LONGEST_HELD, MAX_HELD_BYTES = 2048, 1 << 28  # Steps of one episode, and the size of them all.


def largest_block(lengths: Sequence[int], widths: Sequence[int]) -> tuple[int, list[int]]:
    """The steps, and the plays with as many, that give the most frames when laid side by side."""

    def reaching(steps: int) -> list[int]:
        return [at for at, length in enumerate(lengths) if length >= steps]

    steps = max(set(lengths), key=lambda steps: steps * sum(widths[at] for at in reaching(steps)))
    return steps, reaching(steps)


def side_by_side(plays: Sequence[Experience]) -> Experience:
    """As much of the `plays` [T, B] as makes one block with no episode split, to score."""
    if len(plays) == 1:
        return plays[0]
    steps, chosen = largest_block(*zip(*(play.first.shape for play in plays), strict=True))
    return Experience.concatenate([plays[at].map(itemgetter(slice(steps))) for at in chosen], 1)


def fold(plays: Sequence[Experience], lanes: int) -> Experience:
    """All the `plays` [T, B] as one block of `lanes` lanes, but for a remainder of a step."""
    if len(plays) == 1 and plays[0].first.shape[1] == lanes:
        return plays[0]
    line = _end_to_end([[lane] for play in plays for lane in _lanes_of(play)])
    steps = len(line.first) // lanes
    block = line.map(
        lambda tensor: (
            tensor[: steps * lanes].unflatten(0, (lanes, steps)).transpose(0, 1).contiguous()
        )
    )
    block.first[0] = True
    return block


class Stitcher:
    """Fills the replay. On a cluster that has a single lane, which takes each episode as it ends.

    An episode is split rather than held back, if it is very long, or while those under way have
    more frames than the replay has.
    """

    def __init__(self, sources: Sources, out_of_step: bool) -> None:
        self.sources, self.out_of_step = sources, out_of_step
        self._open: dict[int, list[Experience]] = {}  # Each lane's episode, the oldest first.
        self._steps: dict[int, int] = {}

    def store(self, experience: Experience, lanes: Iterable[int] | None = None) -> None:
        """`lanes` names the lane that each column of `experience` [T, B] continues."""
        (steps, width), stored = experience.first.shape, self.sources.stored
        if not self.out_of_step and (stored is None or stored.lanes == width):
            self.sources.store(experience)
            return
        times = torch.arange(1, steps + 1, device=experience.first.device)[:, None]
        starts = ((times * experience.first).amax(0) - 1).tolist()  # The last of each, or -1.
        named = range(width) if lanes is None else lanes
        over = []
        for lane, column, start in zip(named, _lanes_of(experience), starts, strict=True):
            if start >= 0:
                over.append([*self._close(lane), column.map(itemgetter(slice(start)))])
                column = column.map(itemgetter(slice(start, None)))
            self._open.setdefault(lane, []).append(column)
            self._steps[lane] = self._steps.get(lane, 0) + len(column.first)
        room = min(len(stored or ()), MAX_HELD_BYTES * steps * width // experience.nbytes)
        excess = sum(self._steps.values()) - room
        for lane, held in list(self._steps.items()):
            if excess > 0 or held > LONGEST_HELD:
                over.append(self._close(lane))
                excess -= held
        self._give(over)

    def flush(self) -> None:
        """Store the episodes under way, which will not go on."""
        self._give([self._close(lane) for lane in list(self._open)])

    def _close(self, lane: int) -> list[Experience]:
        self._steps.pop(lane, None)
        return self._open.pop(lane, [])

    def _give(self, runs: list[list[Experience]]) -> None:
        if runs := [run for run in runs if len(run) > 1 or len(run[0].first)]:
            self.sources.store(_end_to_end(runs).map(lambda tensor: tensor[:, None]))


def _lanes_of(play: Experience) -> list[Experience]:
    return [play.map(itemgetter((slice(None), lane))) for lane in range(play.first.shape[1])]


def _end_to_end(runs: Sequence[Sequence[Experience]]) -> Experience:
    """Frames [N]. Each run is of pieces [T] that continue one another, and begins an episode."""
    line = Experience.concatenate([piece for run in runs for piece in run])
    lengths = (sum(len(piece.first) for piece in run) for run in runs[:-1])
    line.first[list(itertools.accumulate(lengths, initial=0))] = True
    return line
