"""Fresh episodes that no network learns from, with the exact belief where there is one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from believer.envs.beliefs import DiscreteBelief, ExactBelief, GaussianBelief
from believer.envs.hooks import pack, unpack
from believer.spec import Score
from believer.train.data.episodes import Episodes
from believer.train.data.experience import Experience
from believer.train.data.records import Record, to_tensor
from believer.train.play.player import Player
from believer.train.play.stitching import largest_block
from believer.train.run.scores import score_openings, score_play

LANES, KEPT_STEPS = 64, 256
EXACT_LANES = 16  # Exact beliefs are asked for one lane at a time.
MAX_BYTES = 16 << 20
MAX_CANDIDATES = 64
_CPU = torch.device("cpu")

Beliefs = dict[tuple[int, int], ExactBelief]  # By step and lane.


class HeldOut(NamedTuple):
    score: Score | None = None
    most_likely: Score | None = None
    episodes: Episodes | None = None  # The beginning of the play.
    openings: Sequence[Score] = ()
    played: Experience | None = None  # All of it, or as many lanes as fit in MAX_BYTES.


class Recording(Record):
    reward: Tensor  # [T, B]
    ended: Tensor
    counted: Tensor
    decisive: Tensor  # [1, B]
    kept: Experience  # The first steps of the first lanes.


class Recorder:
    """Plays up to `steps` steps in lanes that have just been reset, as one `part` of `parts`.

    In a trial, every other environment takes the most likely action.
    """

    def __init__(
        self, player: Player, steps: int, is_trial: bool, part: int = 0, parts: int = 1
    ) -> None:
        self.player, self.steps, self.parts = player, steps, parts
        simulator = player.lanes.simulator
        environments = player.decisive.view(-1, simulator.team)
        environments[(part * len(environments) + 1) % 2 :: 2] = is_trial
        self.exact_lanes = min(EXACT_LANES - part * simulator.lanes, simulator.lanes)
        self.beliefs = Beliefs()
        self._kept: list[Experience] = []
        self._outcomes: list[tuple[Tensor, Tensor, Tensor]] = []

    def step(self) -> None:
        simulator, step = self.player.lanes.simulator, len(self._outcomes)
        for lane in range(self.exact_lanes if step < KEPT_STEPS else 0):
            belief = simulator.exact_belief(lane)
            vast = isinstance(belief, DiscreteBelief) and len(belief.probabilities) > MAX_CANDIDATES
            if belief is not None and not vast:
                self.beliefs[step, lane] = belief
        played = self.player.step_unrecorded()
        self._outcomes.append((played.reward, played.ended, played.counted))
        frames = MAX_BYTES // self.parts // (played.nbytes // simulator.lanes)
        lanes = max(frames // self.steps, 2 // self.parts, 1)
        if step < max(KEPT_STEPS, frames // lanes):
            self._kept.append(played.map(lambda tensor: tensor[:lanes].to(_CPU, copy=True)))

    def recording(self) -> Recording:
        reward, ended, counted = map(torch.stack, zip(*self._outcomes, strict=True))
        decisive = self.player.decisive[None]
        return Recording(reward, ended, counted, decisive, Experience.stack(self._kept))


def summarise(parts: Sequence[tuple[Recording, Beliefs]]) -> HeldOut:
    """Where the time cut some parts short, of as many equally long ones as give the most frames."""
    steps, chosen = largest_block(*zip(*(own.reward.shape for own, _ in parts), strict=True))
    cropped = [parts[at][0].map(lambda tensor: tensor[:steps]) for at in chosen]
    whole = Recording.concatenate(cropped, 1)
    kept = whole.kept.map(lambda tensor: tensor[:KEPT_STEPS, :LANES])
    exact, offset = Beliefs(), 0
    for at, own in zip(chosen, cropped, strict=True):
        length, width = own.kept.first.shape
        for (step, lane), belief in parts[at][1].items():
            if step < length and lane < width and own.kept.counted[step, lane]:
                exact[step, offset + lane] = belief
        offset += width
    outcomes = (whole.reward, whole.ended, whole.counted)
    scores = [
        score_play(*(outcome[:, some] for outcome in outcomes)) if some.any() else None
        for some in (~whole.decisive[0], whole.decisive[0])
    ]
    episodes, openings = Episodes(kept, _as_tensors(exact)), score_openings(*outcomes)
    return HeldOut(scores[0], scores[1], episodes, openings, whole.kept)


def pack_beliefs(beliefs: Beliefs) -> Any:
    """As JSON."""
    return pack({at: dataclasses.asdict(belief) for at, belief in beliefs.items()})


def unpack_beliefs(packed: Any) -> Beliefs:
    return {
        at: (GaussianBelief if "mean" in parts else DiscreteBelief)(**parts)
        for at, parts in unpack(packed).items()
    }


def _as_tensors(beliefs: Beliefs) -> dict[str, Tensor]:
    if normal := {at: b for at, b in beliefs.items() if isinstance(b, GaussianBelief)}:
        means = np.stack([belief.mean for belief in normal.values()])
        return {"places": torch.tensor(list(normal)), "mean": torch.from_numpy(means)}
    discrete = {at: b for at, b in beliefs.items() if isinstance(b, DiscreteBelief)}
    if not discrete:
        return {}
    chances = [belief.probabilities for belief in discrete.values()]
    columns = zip(*(belief.states for belief in discrete.values()), strict=True)
    return {
        "places": torch.tensor(list(discrete)),
        "probabilities": torch.from_numpy(np.concatenate(chances)).float(),
        "owner": torch.repeat_interleave(torch.tensor([len(row) for row in chances])),
    } | {f"states.{at}": to_tensor(np.concatenate(part), _CPU) for at, part in enumerate(columns)}
