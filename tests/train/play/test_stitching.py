"""Play that arrives out of step keeps its episodes, in the replay, in rollouts and in scores."""

import numpy as np
import pytest
import torch

from believer.train import train
from believer.train.config import settings
from believer.train.data.replay import Sources
from believer.train.data.rollout import Rollout
from believer.train.objectives.ppo import PPO
from believer.train.play import stitching
from believer.train.play.cuts import Cuts
from believer.train.play.stitching import Stitcher, fold, side_by_side
from believer.train.run.kept_replay import KeptReplay
from believer.train.run.scoreboard import Scoreboard
from tests.train.toys import Recall, frames_of, quickly, rollout_of, untrained

APART = 100_000


def numbered(lanes, steps, ending, rng):
    """Play whose reward is its lane times APART plus its step."""
    ended = rng.random((steps, len(lanes))) < ending
    first = np.concatenate([np.ones_like(ended[:1]), ended[:-1]])
    return frames_of(APART * np.array(lanes) + np.arange(steps)[:, None], first, terminated=ended)


def arrivals(play, rng, steps=8, width=4):
    """Its pieces in blocks, with the lane of each column. Some lanes are far faster than others."""
    lanes = play.first.shape[1]
    times = np.arange(0, len(play.first), steps)
    order = np.argsort((times[:, None] + 1) * rng.uniform(1, 10, lanes), axis=None)
    for block in order.reshape(-1, width):
        rows, named = times[block // lanes] + np.arange(steps)[:, None], block % lanes
        yield play.map(lambda tensor, rows=rows, named=named: tensor[rows, named]), named


def histories_hold(play):
    return bool(play.first[0].all() and (play.first[1:] | (play.reward.diff(dim=0) == 1)).all())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("ending", [0, 0.02, 0.5])
def test_the_replay_gets_every_frame_once_in_its_history_and_without_long_delay(ending, seed):
    rng = np.random.default_rng(seed)
    play = numbered(range(rng.integers(1, 9)), 160, ending, rng)
    stitcher = Stitcher(sources := Sources(10_000, None), out_of_step=True)
    for count, (block, lanes) in enumerate(arrivals(play, rng), 1):
        stitcher.store(block, lanes.tolist())
        assert len(sources.played) >= count * block.first.numel() / 2
    stitcher.flush()
    stored = sources.played.since(0)
    assert histories_hold(stored)
    assert sorted(stored.reward.flatten()) == sorted(play.reward.flatten())


@pytest.mark.parametrize(("longest", "splits"), [(2048, 0), (50, 4 * 2)])
def test_a_replay_that_is_well_filled_splits_only_very_long_episodes(longest, splits, monkeypatch):
    monkeypatch.setattr(stitching, "LONGEST_HELD", longest)
    rng = np.random.default_rng(0)
    stitcher = Stitcher(sources := Sources(10_000, None), out_of_step=True)
    sources.store(numbered([9], 1000, 0, rng))
    for block, lanes in arrivals(numbered(range(4), 160, 0, rng), rng, width=1):
        stitcher.store(block, lanes.tolist())
    stitcher.flush()
    assert sources.played.since(1000).first.sum() == 4 + splits


@pytest.mark.parametrize("seed", range(6))
def test_streams_of_any_length_fold_into_the_lanes_of_a_run(seed):
    rng = np.random.default_rng(seed)
    streams = [numbered([2 * n, 2 * n + 1], rng.integers(8, 50), 0.1, rng) for n in range(5)]
    block, frames = (
        fold(streams, lanes := rng.integers(1, 20)),
        sum(s.first.numel() for s in streams),
    )
    assert block.first.shape == (frames // lanes, lanes)
    assert histories_hold(block)
    assert len(block.reward.unique()) == block.reward.numel()


def test_a_slow_stream_does_not_shorten_what_is_measured():
    rng = np.random.default_rng(0)
    streams = [numbered([lane], steps, 0, rng) for lane, steps in enumerate([40, 3, 38])]
    assert side_by_side(streams).reward[-1].tolist() == [37, 2 * APART + 37]


@pytest.mark.parametrize("seed", range(6))
def test_the_scoreboard_finds_the_same_returns_however_the_pieces_arrive(seed):
    rng = np.random.default_rng(seed)
    play = numbered(range(rng.integers(1, 9)), 160, 0.1, rng)
    in_step, out_of_step = Scoreboard(play.first.shape[1]), Scoreboard(4)
    in_step.record(play, play.oracle)
    for block, lanes in arrivals(play, rng):
        out_of_step.record(block, block.oracle, torch.from_numpy(lanes))
    assert sorted(out_of_step.window) == sorted(in_step.window) != []
    assert out_of_step.longest == in_step.longest


def test_a_window_does_not_wait_for_a_lost_lane_for_ever():
    board, rng = Scoreboard(2), np.random.default_rng(0)
    complete = []
    for lanes in [[0, 1]] + [[0, 0]] * 6:
        block = numbered(lanes, 200, np.array(lanes) == 0, rng)
        board.record(block, block.oracle, torch.tensor(lanes))
        complete.append(board.complete)
    assert complete == [False] * 5 + [True] * 2


def test_pieces_side_by_side_have_the_advantages_that_they_had_apart():
    shared, player = untrained()
    player.lanes.cuts = Cuts(8, 0, None, 3, seed=0)
    pieces = [rollout_of(player, 6, version) for version in (5, 3, 4)]
    whole, ppo = Rollout.side_by_side(pieces), PPO(shared)

    def advantages(rollout):
        return ppo.estimate(rollout, ppo.networks.inputs(rollout.percept.flatten()))[0]

    assert all(piece.experience.truncated.sum() > 2 for piece in pieces)
    torch.testing.assert_close(advantages(whole), torch.cat(list(map(advantages, pieces)), 1))
    assert whole.sample.flatten().equal(whole.experience.action.flatten())
    assert whole.log_probability.reshape(6, -1)[:, 8:16].flatten().equal(pieces[1].log_probability)
    assert whole.version == 3


def test_a_kept_replay_goes_from_one_machine_to_a_cluster_and_back(tmp_path):
    small = {"algorithm": "replay", "method": "asymmetric", "lanes": 4, "replay": {"reuse": 1}}
    run = quickly(Recall, tmp_path, frames=1000, **small)
    run.config = settings.changed(run.config, {"ray": "auto"})
    kept = KeptReplay(run, sources := Sources(10_000, None))
    kept.restore(torch.device("cpu"))
    before = len(sources.played)
    sources.store(sources.played.since(before - 8).map(torch.clone))  # As a cluster would.
    kept.save()

    run = train(Recall, tmp_path, resume=True, frames=2000, quiet=True)
    KeptReplay(run, sources := Sources(10_000, None)).restore(torch.device("cpu"))
    stored = sources.played.since(before + 8)
    assert len(stored.first) > 800
    assert (stored.first[1:] | (stored.state[0][..., 1].diff(dim=0) == 1)).all()
