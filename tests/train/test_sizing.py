import pytest
import torch

from believer.train import settings
from believer.train.sizing import with_sizes


@pytest.mark.parametrize(
    ("hidden", "chosen", "sizes"),
    [
        (2, {}, (8, 128)),
        (20, {}, (24, 128)),
        (90, {}, (48, 256)),
        (90, {"belief.memory": 9}, (48, 9)),
    ],
)
def test_sizes_follow_what_is_hidden_unless_they_are_set(hidden, chosen, sizes):
    state = torch.randn(1000, 50 + hidden, generator=torch.Generator().manual_seed(0))
    config = with_sizes(settings.resolve("mine", chosen), state[:, :50], state)
    assert (config.representation.detail_size, config.belief.memory) == sizes
