"""Held-out play in parts, as a cluster plays it."""

import json

import pytest
import torch

from believer.train.play.held_out import Recorder, pack_beliefs, summarise, unpack_beliefs
from tests.train.toys import untrained


def part_of(task, number, steps, lanes=3):
    player = untrained(task, lanes)[1]
    player.lanes.simulator.reset(number)
    recorder = Recorder(player, 30, True, number, parts=3)
    for _ in range(steps):
        recorder.step()
    sent = json.loads(json.dumps(pack_beliefs(recorder.beliefs)))
    return recorder.recording(), unpack_beliefs(sent)


@pytest.mark.parametrize(("task", "exact"), [("tiger", "probabilities"), ("tracking", "mean")])
def test_parts_keep_their_exact_beliefs_and_one_that_was_cut_short_is_left_out(task, exact):
    parts = [part_of(task, number, steps) for number, steps in enumerate([30, 4, 30])]
    whole, last = summarise(parts).episodes, summarise(parts[2:]).episodes
    assert whole.experience.first.shape == (30, 6)
    assert whole.experience.reward[:, 3:].equal(last.experience.reward)
    assert whole.exact["places"][90:].equal(last.exact["places"] + torch.tensor([0, 3]))
    assert whole.exact[exact][-len(last.exact[exact]) :].equal(last.exact[exact])


def test_every_other_environment_of_a_trial_is_decisive_however_they_are_shared():
    decisive = [part_of("tiger", number, 1, lanes=3)[0].decisive for number in range(2)]
    assert torch.cat(decisive, 1).tolist() == [[False, True] * 3]
