import pytest

from believer.train.choosing.discount import choose_discount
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
