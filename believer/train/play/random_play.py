"""The random play that a run begins with. It is kept in the run folder until it has been used."""

import itertools
import math
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from operator import itemgetter

import numpy as np
import torch

from believer.train.data.episodes import Episodes
from believer.train.data.experience import Experience
from believer.train.data.replay import MAX_REPLAY_BYTES
from believer.train.play.arena import Arena
from believer.train.run.budget import Budget, Counters
from believer.train.run.folder import Run

SAMPLE_FRAMES, SAMPLE_BYTES = 16_384, 1 << 28
FILE_BYTES, KEPT_BYTES = 1 << 25, 1 << 26
REPLAYED_LANES, REPLAYED_STEPS = 4, (64, 1024)


class RandomPlay:
    """It has one stream of pieces [T, B] for this machine, or for each collector of a cluster."""

    def __init__(self, run: Run, device: torch.device) -> None:
        """Take up whatever an interrupted run had collected."""
        self.run, self.frames = run, 0
        self.streams: dict[int, list[Experience]] = {}
        for file in run.pieces("play"):
            saved = run.load_episodes(file.stem)
            self._add(saved.stream, saved.experience.map(lambda tensor: tensor.to(device)))
        self._saved = {stream: len(pieces) for stream, pieces in self.streams.items()}

    def _add(self, stream: int, piece: Experience) -> None:
        self.streams.setdefault(stream, []).append(piece)
        self.frames += piece.first.numel()

    def counters(self) -> Counters:
        """How far a run without a checkpoint has come."""
        rows = (row for row in self.run.metrics() if row["frames"] <= self.frames)
        return Counters(frames=self.frames, seconds=max((r["seconds"] for r in rows), default=0))

    def collect(
        self, arena: Arena, budget: Budget, generator: torch.Generator, seed: int
    ) -> Generator[float]:
        """Gives the progress after each piece."""
        config, least, episodes = self.run.config.collect, 2 * budget.lanes, 0
        wanted = max(config.frames * budget.pretraining_scale - self.frames, least)
        earlier = max(self.streams, default=0)  # No new collector continues an old one's stream.
        with closing(arena.play_at_random(budget, generator, seed, wanted)) as pieces:
            for stream, piece in pieces:
                self._add(stream and earlier + stream, piece)
                episodes += int(piece.ended.sum())
                progress = max(
                    budget.phase_progress(self.frames, config.frames),
                    budget.phase_progress(episodes, config.episodes or math.inf),
                    min(1, self.frames * piece.nbytes / piece.first.numel() / MAX_REPLAY_BYTES),
                )
                yield progress
                if progress >= 1 and self.frames >= least:
                    return

    def joined(self) -> list[Experience]:
        """Each whole stream. Its pieces become views of that, so that it is held only once."""
        wholes = []
        for pieces in self.streams.values():
            wholes.append(whole := Experience.concatenate(pieces))
            ends = itertools.accumulate((len(piece.first) for piece in pieces), initial=0)
            pieces[:] = [whole.map(itemgetter(slice(*span))) for span in itertools.pairwise(ends)]
        return wholes

    def save(self) -> None:
        """In files of modest size, since writing one takes several copies of it."""
        for stream, pieces in self.streams.items():
            while unsaved := pieces[self._saved.setdefault(stream, 0) :]:
                some = unsaved[: max(1, FILE_BYTES // unsaved[0].nbytes)]
                piece = Episodes(Experience.concatenate(some), stream=stream)
                self.run.save_episodes(self.run.next_piece("play"), piece)
                self._saved[stream] += len(some)

    def forget(self) -> None:
        """Stop holding and saving it. Its files stay until `delete`."""
        self.streams, self._saved = {}, {}

    def delete(self) -> None:
        for file in self.run.pieces("play"):
            file.unlink()


def sample_of(experience: Experience, rng: np.random.Generator) -> Experience:
    """Random frames [N], to choose features and sizes from."""
    real = replace(experience, mask=None).real_frames()  # A dataset has no masks.
    frames = len(real.first)
    count = min(SAMPLE_FRAMES, max(2, SAMPLE_BYTES * frames // real.nbytes))
    return real.select(torch.from_numpy(rng.permutation(frames)[:count]).to(real.first.device))


def worth_keeping(play: Experience) -> Experience:
    """As many lanes of `play` [T, B] as a run keeps, to rehearse on while the policy learns."""
    lanes = max(1, KEPT_BYTES * play.first.shape[1] // play.nbytes)
    return play.map(lambda tensor: tensor[:, :lanes])


def whole_episodes(play: Experience) -> Experience:
    """For export to replay: a few lanes, until each has finished an episode and begun another."""
    starts = play.first[:, :REPLAYED_LANES].cumsum(0).amin(1)
    steps = np.clip(int((starts < 2).sum()) + 2, *REPLAYED_STEPS)
    return play.map(lambda tensor: tensor[:steps, :REPLAYED_LANES])
