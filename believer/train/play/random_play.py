"""The random play that a run begins with. It is kept in the run folder until it has been used."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np
import torch

from believer.train.agent.actions import make_actions
from believer.train.data.episodes import Episodes
from believer.train.data.experience import Experience
from believer.train.data.replay import MAX_REPLAY_BYTES
from believer.train.play.lanes import Lanes
from believer.train.run.budget import Budget, Counters
from believer.train.run.folder import Run

SAMPLE_FRAMES, SAMPLE_BYTES = 16_384, 1 << 28
FILE_BYTES, KEPT_BYTES = 1 << 25, 1 << 26
REPLAYED_LANES, REPLAYED_STEPS = 4, (64, 1024)


class RandomPlay:
    def __init__(self, run: Run, device: torch.device) -> None:
        """Take up whatever an interrupted run had collected."""
        self.run = run
        self.pieces = [
            run.load_episodes(file.stem).experience.map(lambda tensor: tensor.to(device))
            for file in run.pieces("play")
        ]
        self.frames = sum(piece.first.numel() for piece in self.pieces)
        self._saved = len(self.pieces)

    def counters(self) -> Counters:
        """How far a run without a checkpoint has come."""
        rows = (row for row in self.run.metrics() if row["frames"] <= self.frames)
        return Counters(frames=self.frames, seconds=max((r["seconds"] for r in rows), default=0))

    def collect(self, lanes: Lanes, budget: Budget, generator: torch.Generator) -> Iterator[float]:
        """Gives the progress after each step."""
        config = self.run.config.collect
        actions = make_actions(lanes.simulator.interface.action).to(lanes.device)
        episodes, progress = 0, 0.0
        while progress < 1 or self.frames < 2 * lanes.count:
            step = lanes.step_at_random(actions, generator)
            self.pieces.append(step.map(lambda tensor: tensor[None]))
            self.frames += lanes.count
            budget.spend(lanes.count)
            episodes += int(step.ended.sum())
            progress = max(
                budget.phase_progress(self.frames, config.frames),
                budget.phase_progress(episodes, config.episodes or math.inf),
                min(1, self.frames * step.nbytes / lanes.count / MAX_REPLAY_BYTES),
            )
            yield progress

    def joined(self) -> Experience:
        """All of it, [T, B]. The pieces become views of that, so that it is held only once."""
        whole = Experience.concatenate(self.pieces)
        ends = itertools.accumulate((len(piece.first) for piece in self.pieces), initial=0)
        self.pieces = [whole.map(itemgetter(slice(*span))) for span in itertools.pairwise(ends)]
        return whole

    def save(self) -> None:
        """In files of modest size, since writing one takes several copies of it."""
        while unsaved := self.pieces[self._saved :]:
            some = unsaved[: max(1, FILE_BYTES // unsaved[0].nbytes)]
            name = self.run.next_piece("play")
            self.run.save_episodes(name, Episodes(Experience.concatenate(some)))
            self._saved += len(some)

    def forget(self) -> None:
        """Stop holding and saving it. Its files stay until `delete`."""
        self.pieces, self._saved = [], 0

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
