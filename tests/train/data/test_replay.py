"""The replay and its streams, on frames whose observation is their own place."""

import torch

from believer.train.data.replay import Replay, Streams, numbers_in_turn
from tests.train.toys import frames_of


def test_the_oldest_frames_make_room():
    replay = Replay(frames_of([[0, 1], [2, 3]]), frames=6)
    replay.add(frames_of([[4, 5], [6, 7]]))
    assert (replay.start, replay.end, len(replay)) == (1, 4, 6)
    assert set(replay.sample(200, torch.Generator()).reward.tolist()) == {2, 3, 4, 5, 6, 7}


def test_a_transition_never_spans_two_episodes_or_a_reset():
    # 0 goes on, 1 is truncated, 2 is spent on a reset, 3 is terminal, and 4 is a final frame.
    played = frames_of(
        [[0], [1], [2], [3], [4], [5]],
        first=[[1], [0], [0], [1], [1], [1]],
        truncated=[[0], [1], [0], [0], [0], [0]],
        terminated=[[0], [0], [0], [1], [0], [0]],
        counted=[[1], [1], [0], [1], [1], [1]],
    )
    batch, counted = Replay(played, 0).transitions(200, torch.Generator())
    assert torch.equal(batch.next_state[0], batch.state[0] + 1)
    assert set(batch.reward[counted].tolist()) == {0, 1, 3}
    assert set(batch.reward[counted & batch.has_next].tolist()) == {0, 3}


def test_a_stream_begins_with_an_ordinary_episode_and_carries_its_memory():
    rewards = [[step, 10 + step] for step in range(6)]
    first = [[0, 1], [1, 0], [0, 0], [0, 0], [0, 0], [0, 0]]
    streams = Streams(Replay(frames_of(rewards, first, oracle=[[0, 1]] * 6), 0), 1, 2, 1)
    windows = []
    for _ in range(3):
        windows.append((streams.read(torch.Generator())[0].reward.tolist(), streams.memory.item()))
        streams.memory += 1
    assert windows == [([1, 2], 0), ([3, 4], 1), ([1, 2], 0)]


def test_streams_reach_recent_play_in_a_replay_that_grows_faster_than_they_read():
    def episodes(start):  # Of eight steps each, in one lane.
        steps = torch.arange(start, start + 200)[:, None].numpy()
        return frames_of(steps, steps % 8 == 0, terminated=steps % 8 == 7)

    replay, generator = Replay(episodes(0), 10_000), torch.Generator().manual_seed(0)
    streams, read = Streams(replay, 64, 4, 1), []
    for start in range(200, 4000, 200):
        read.append(streams.read(generator)[0].reward)
        replay.add(episodes(start))
    assert read[-1].mean() > 2000
    assert set((torch.cat(read) % 8).tolist()) == set(range(8))


def test_fractions_of_an_update_add_up():
    assert [len(numbers_in_turn(turn, 0.75)) for turn in range(1, 9)] == [0, 1, 1, 1, 0, 1, 1, 1]
