"""The replay algorithm's frames, kept in the run folder: they are what its run has paid for."""

import torch

from believer.train.data.episodes import Episodes
from believer.train.data.replay import Sources
from believer.train.run.folder import Run


class KeptReplay:
    """Each file holds the steps that were played between two checkpoints."""

    def __init__(self, run: Run, sources: Sources) -> None:
        self.run, self.sources = run, sources
        self._ends: dict[str, int] = {}  # Of each file, by the replay's count of steps.

    def restore(self, device: torch.device) -> None:
        for file in self.run.pieces("replay"):
            piece = self.run.load_episodes(file.stem).experience
            self.sources.store(piece.map(lambda tensor: tensor.to(device)))
            self._ends[file.stem] = self.sources.played.end

    def save(self) -> None:
        replay = self.sources.stored
        if self.run.config.algorithm != "replay" or replay is None:
            return
        saved = max([replay.start, *self._ends.values()])
        if saved < replay.end:
            name = self.run.next_piece("replay")
            self.run.save_episodes(name, Episodes(replay.since(saved)))
            self._ends[name] = replay.end
        for name in [name for name, end in self._ends.items() if end <= replay.start]:
            self.run.delete(name)
            del self._ends[name]
