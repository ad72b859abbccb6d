import pytest

from believer.train.choosing.discount import choose_discount, choose_replay_discount
from tests.train.toys import frames_of


@pytest.mark.parametrize(
    ("reward", "ends", "discount"),
    [(1, [0, 1, 0, 0, 0, 1], 0.997), (-1, [0, 1, 0, 0, 0, 1], 0.99), (1, [0, 0, 1, 0, 0, 1], 0.99)],
    ids=["a fall", "a goal", "a fixed length"],
)
def test_only_a_task_of_staying_up_looks_further(reward, ends, discount):
    first, terminated = [[end] for end in [1, *ends[:-1]]], [[end] for end in ends]
    play = frames_of([[reward]] * 6, first, terminated=terminated)
    assert choose_discount(play).settings == {"discount": discount}
    assert choose_replay_discount(play).settings == {"discount": discount}


@pytest.mark.parametrize(("limit", "discount"), [(5, 0.9), (40, 0.95), (500, 0.99), (None, 0.99)])
def test_replay_looks_no_further_than_an_episode_lasts(limit, discount):
    ends = [[step + 1 == limit] for step in range(limit or 50)]
    play = frames_of([[1]] * len(ends), [[True], *ends[:-1]], truncated=ends)
    assert choose_replay_discount(play).settings == {"discount": discount}
