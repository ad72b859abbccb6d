"""Draws sequences from anywhere in a replay, by stored memory and burn-in (Kapturowski, 2019)."""

import torch
from torch import Tensor

from believer.train.agent.network import AgentNetwork
from believer.train.data.experience import Experience, ages
from believer.train.data.replay import Replay

MAX_STORED_BYTES = 1 << 28
SWEPT_FRAMES = 1 << 13  # At once.


class Sequences:
    """Stores the agent's memory at *marks*, one for every `window` steps of each lane.

    A sequence runs from one mark to the next. Its memory comes from the mark before, by way of
    today's weights, and is stored again, so what is read often stays fresh.
    """

    def __init__(self, replay: Replay, agent: AgentNetwork, window: int) -> None:
        self.replay, self.agent = replay, agent
        at_every_step = replay.capacity * replay.lanes * agent.memory_size * 4
        self.window = max(min(window, (replay.capacity - 1) // 3), 1)
        self.window = max(self.window, -(-at_every_step // MAX_STORED_BYTES))
        shape = (replay.capacity // self.window + 2, replay.lanes, agent.memory_size)
        self.stored = torch.zeros(shape, device=replay.device)
        self.known = 0  # The last mark whose memory has been stored.

    def marks(self) -> range:
        """Those from which a burn-in, a sequence and the frame after it can be read."""
        replay, window = self.replay, self.window
        return range(-(-replay.start // window), (replay.end - 1) // window - 1)

    @torch.no_grad()
    def draw(self, frames: int, generator: torch.Generator) -> tuple[Experience, Tensor]:
        """About `frames` frames as sequences [window + 1, N], and the memory [N, M] before them."""
        self._sweep()
        marks, lanes = self.marks(), self.replay.lanes
        size, device = (max(frames // self.window, 1),), self.replay.device
        span = (marks.start * lanes, marks.stop * lanes)
        places = torch.randint(*span, size, generator=generator, device=device)
        mark, lane = places // lanes, places % lanes
        rows = self._rows(mark + 1, lane, self.window + 1)
        return self.replay.at(rows), self._advance(mark, lane)

    def _rows(self, mark: Tensor, lane: Tensor, steps: int) -> Tensor:
        times = mark * self.window + torch.arange(steps, device=mark.device)[:, None]
        return self.replay.rows(times, lane)

    def _advance(self, mark: Tensor, lane: Tensor) -> Tensor:
        """Compute and store the memory at the marks after these."""
        frames, slots = self.replay.at(self._rows(mark, lane, self.window)), len(self.stored)
        flat, before = frames.flatten(), self.stored[mark % slots, lane]
        _, memory = self.agent.remember(
            flat.observation, flat.previous_action, frames.first, before
        )
        self.stored[(mark + 1) % slots, lane] = memory
        return memory

    def _sweep(self) -> None:
        """Store the memory at each new mark. Episodes are swept side by side, however they lie."""
        replay, marks, device = self.replay, self.marks(), self.replay.device
        if self.known < marks.start:  # What came before is gone.
            self.stored[marks.start % len(self.stored)], self.known = 0, marks.start
        if self.known >= marks.stop - 1:
            return
        fresh = torch.arange(self.known, marks.stop - 1, device=device)
        mark, lane = torch.cartesian_prod(fresh, torch.arange(replay.lanes, device=device)).T
        begins = replay.frames.first[self._rows(mark, lane, self.window)].any(0)
        waits = ages(begins.reshape(len(fresh), -1)).flatten()  # For so many marks before it.
        for wave in waits.argsort(stable=True).split(waits.bincount().tolist()):
            for some in wave.split(max(SWEPT_FRAMES // self.window, 1)):
                self._advance(mark[some], lane[some])
        self.known = marks.stop - 1
