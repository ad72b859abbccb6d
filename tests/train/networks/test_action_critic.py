import torch

from tests.train.toys import untrained


def test_new_units_change_no_value():
    critic = untrained(algorithm="replay")[0].networks.critic
    read, action = torch.randn(5, critic.twins[0][0].in_features), torch.eye(3)[[0, 1, 2, 0, 1]]

    def values():
        outputs = torch.stack([network(read) for network in (*critic.twins, *critic.slow)])
        return critic.value(outputs, action) * critic.unit + critic.centre

    counted = torch.tensor([True, True, False])
    assert critic.standardise(torch.tensor([1.0, 5, 1e6]), counted)[:2].tolist() == [-1, 1]
    before = values()
    critic.standardise(torch.tensor([100.0, 300, 0]), counted)
    assert critic.unit > 50
    torch.testing.assert_close(values(), before, atol=1e-4, rtol=0)
