"""Runs the history model over windows of a replay, for an objective that trains it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from believer.train.agent.network import AgentNetwork
from believer.train.data.experience import Experience
from believer.train.data.replay import Replay, Streams

MEASURED_STEPS = 128


class HistoryReader:
    def __init__(self, agent: AgentNetwork, generator: torch.Generator) -> None:
        self.agent, self.generator, self.settings = agent, generator, agent.config.belief
        self._streams: dict[Replay, Streams] = {}

    def updates_for(self, frames: int) -> float:
        """How many refits `frames` new frames are worth."""
        return self.settings.refit * frames / (self.settings.sequences * self.settings.window)

    def read_afresh(self, replay: Replay) -> Iterator[tuple[Experience, Tensor, torch.Size]]:
        """The same windows each time, from the starts of episodes."""
        reader = HistoryReader(self.agent, torch.Generator(replay.device).manual_seed(0))
        for _ in range(-(-MEASURED_STEPS // self.settings.window)):
            yield reader.read(replay)

    def read(self, replay: Replay) -> tuple[Experience, Tensor, torch.Size]:
        """The next windows and their contexts, both flattened, and their shape [T, B]."""
        agent, settings = self.agent, self.settings
        if replay not in self._streams:
            sizes = (settings.sequences, settings.window, agent.history.memory_size)
            self._streams[replay] = Streams(replay, *sizes)
        streams = self._streams[replay]
        batch, shape = streams.read(self.generator)
        action = agent.past(batch.previous_action)
        first = batch.first.reshape(shape)
        context, memory = agent.history(batch.observation, action, first, streams.memory)
        streams.memory = memory.detach()
        return batch, context, shape
