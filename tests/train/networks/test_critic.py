import pytest
import torch

from believer.train.config.schema import PolicyConfig
from believer.train.networks.critic import Critic


def test_rescaling_moves_the_units_and_keeps_the_differences_between_values():
    critic, inputs = Critic(2, 0, None, PolicyConfig()), torch.eye(2)
    first = critic.standardise(torch.tensor([1.0, 5.0, 99.0]), rows=torch.tensor([0, 1]))
    assert first.tolist() == [-1, 1, 48]  # The mean is 3 and the deviation 2.
    torch.nn.init.normal_(critic.network[-1].weight)
    before = critic.value(inputs, inputs[:, :0]).diff()

    critic.standardise(torch.tensor([13.0, 13.0]), rows=torch.tensor([0, 1]))
    # The mean goes 0.3 of the way to 13, and the variance 0.3 of the way from 4 to 7².
    assert (critic.mean.item(), critic.std.item() ** 2) == pytest.approx((6, 17.5))
    torch.testing.assert_close(critic.value(inputs, inputs[:, :0]).diff(), before)
