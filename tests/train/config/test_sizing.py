import pytest
import torch

from believer.train.config import settings
from believer.train.config.sizing import choose_sizes


@pytest.mark.parametrize(("hidden", "sizes"), [(2, (8, 128)), (20, (24, 128)), (90, (48, 256))])
def test_sizes_follow_what_is_hidden(hidden, sizes):
    state = torch.randn(1000, 50 + hidden, generator=torch.Generator().manual_seed(0))
    chosen = choose_sizes(state[:, :50], state)
    assert (chosen["representation.detail_size"], chosen["belief.memory"]) == sizes


def test_a_size_that_is_set_is_not_left_open():
    assert "belief.memory" in settings.left_open(settings.resolve("mine", {}), {})
    given = {"belief.memory": 9}
    assert "belief.memory" not in settings.left_open(settings.resolve("mine", given), given)
