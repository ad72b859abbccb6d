"""The replay algorithm's frames, kept in the run folder: they are what its run has paid for."""

import itertools

import torch

from believer.train.data.episodes import Episodes
from believer.train.data.experience import Experience
from believer.train.data.replay import Sources
from believer.train.play.stitching import fold
from believer.train.run.folder import Run


class KeptReplay:
    """Each file holds the steps that were played between two checkpoints."""

    def __init__(self, run: Run, sources: Sources) -> None:
        self.run, self.sources = run, sources
        self._ends: dict[str, int] = {}  # Of each file, by the replay's count of steps.

    def restore(self, device: torch.device) -> None:
        """A run that plays on a cluster, or once did, has a replay of one lane."""
        names = [file.stem for file in self.run.pieces("replay")]
        pieces = {name: self.run.load_episodes(name).experience for name in names}
        widths = {name: piece.first.shape[1] for name, piece in pieces.items()}
        one_lane = bool(self.run.config.ray) or 1 in widths.values()
        for width, group in itertools.groupby(names, widths.get):
            alike = list(group)
            for some in [alike] if one_lane and width != 1 else [[name] for name in alike]:
                piece = Experience.concatenate([pieces.pop(name) for name in some])
                piece = fold([piece], 1) if one_lane else piece
                self.sources.store(piece.map(lambda tensor: tensor.to(device)))
                self._ends |= dict.fromkeys(some, self.sources.played.end)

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
