import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from believer.train.data.replay import Replay
from believer.train.objectives.sequences import Sequences
from tests.train.toys import Endless, Recall, rollout_of, untrained


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    task=st.sampled_from([Recall, Endless]),
    window=st.integers(1, 7),
    pieces=st.lists(st.integers(2, 30), min_size=1, max_size=4),
    capacity=st.sampled_from([25, 1000]),
)
def test_a_sequence_begins_with_the_memory_that_play_had(task, window, pieces, capacity):
    shared, player = untrained(task, lanes=3, method="recurrent")
    player.lanes.first[:] = True
    rollouts = [rollout_of(player, 24)]
    replay = Replay(rollouts[0].experience, 3 * capacity)
    sequences, generator = Sequences(replay, shared.networks.agent, window), torch.Generator()
    for steps in pieces:
        sequences.draw(1, generator)
        rollouts.append(rollout_of(player, min(steps, capacity - 3 * window)))
        replay.add(rollouts[-1].experience)
    places = torch.arange(replay.start * 3, replay.end * 3)
    replay.frames.reward[replay.rows(places // 3, places % 3)] = places.float()

    frames, memory = sequences.draw(40, generator)
    played = torch.cat([rollout.percept.memory[:-1] for rollout in rollouts]).flatten(0, 1)
    assert (frames.reward.diff(dim=0) == 3).all()
    torch.testing.assert_close(memory[:, :-1], played[frames.reward[0].long()], atol=1e-4, rtol=0)


def test_reading_brings_a_stale_memory_up_to_date():
    shared, _ = untrained(Endless, lanes=2, method="recurrent")
    agent, replay = shared.networks.agent, shared.sources.played
    stale, generator = Sequences(replay, agent, 2), torch.Generator()
    stale.draw(1, generator)
    with torch.no_grad():
        agent.history.embed[0].bias += 1
    for _ in range(20):
        stale.draw(400, generator)
    memories = [
        each.draw(40, torch.Generator())[1] for each in (stale, Sequences(replay, agent, 2))
    ]
    torch.testing.assert_close(*memories, atol=1e-4, rtol=0)
