"""Fresh episodes that no network learns from, with the exact belief where there is one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from believer.envs.beliefs import DiscreteBelief, ExactBelief, GaussianBelief
from believer.spec import Score
from believer.train.data.episodes import Episodes
from believer.train.data.experience import Experience
from believer.train.data.records import to_tensor
from believer.train.play.player import Player
from believer.train.run.scores import score_openings, score_play

LANES, KEPT_STEPS = 64, 256
EXACT_LANES = 16  # Exact beliefs are asked for one lane at a time.
MAX_BYTES = 16 << 20
MAX_CANDIDATES = 64
_CPU = torch.device("cpu")


class HeldOut(NamedTuple):
    score: Score | None = None
    most_likely: Score | None = None
    episodes: Episodes | None = None  # The beginning of the play.
    openings: Sequence[Score] = ()
    played: Experience | None = None  # All of it, or as many lanes as fit in MAX_BYTES.


def play_held_out(player: Player, steps: int, goes_on: Callable[[], bool]) -> HeldOut:
    """Play up to `steps` steps in lanes that have just been reset. Their beginning is kept."""
    simulator = player.lanes.simulator
    beliefs: dict[tuple[int, int], ExactBelief | None] = {}
    pieces: list[Experience] = []
    outcomes: list[tuple[Tensor, Tensor, Tensor]] = []
    for step in range(steps):
        for lane in range(min(EXACT_LANES, simulator.lanes) if step < KEPT_STEPS else 0):
            beliefs[step, lane] = simulator.exact_belief(lane)
        played = player.step_unrecorded()
        outcomes.append((played.reward, played.ended, played.counted))
        frame_bytes = played.nbytes // simulator.lanes
        lanes = max(MAX_BYTES // (steps * frame_bytes), 2)
        if step < max(KEPT_STEPS, MAX_BYTES // (lanes * frame_bytes)):
            pieces.append(played.map(lambda tensor, n=lanes: tensor[:n].to(_CPU, copy=True)))
        if not goes_on():
            break
    whole, lanes = Experience.stack(pieces), min(lanes, LANES)
    kept = whole.map(lambda tensor: tensor[:KEPT_STEPS, :lanes])
    exact = {at: b for at, b in beliefs.items() if at[1] < lanes and kept.counted[at]}
    rewards, ended, counted = map(torch.stack, zip(*outcomes, strict=True))
    scores = [
        score_play(rewards[:, some], ended[:, some], counted[:, some]) if some.any() else None
        for some in (~player.decisive, player.decisive)
    ]
    episodes = Episodes(kept, _as_tensors(exact))
    return HeldOut(scores[0], scores[1], episodes, score_openings(rewards, ended, counted), whole)


def _as_tensors(beliefs: dict[tuple[int, int], ExactBelief | None]) -> dict[str, Tensor]:
    if normal := {at: b for at, b in beliefs.items() if isinstance(b, GaussianBelief)}:
        means = np.stack([belief.mean for belief in normal.values()])
        return {"places": torch.tensor(list(normal)), "mean": torch.from_numpy(means)}
    discrete = {
        at: belief
        for at, belief in beliefs.items()
        if isinstance(belief, DiscreteBelief) and len(belief.probabilities) <= MAX_CANDIDATES
    }
    if not discrete:
        return {}
    chances = [belief.probabilities for belief in discrete.values()]
    columns = zip(*(belief.states for belief in discrete.values()), strict=True)
    return {
        "places": torch.tensor(list(discrete)),
        "probabilities": torch.from_numpy(np.concatenate(chances)).float(),
        "owner": torch.repeat_interleave(torch.tensor([len(row) for row in chances])),
    } | {f"states.{at}": to_tensor(np.concatenate(part), _CPU) for at, part in enumerate(columns)}
