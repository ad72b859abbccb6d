import pytest
import torch

from believer.train.data.replay import Replay
from believer.train.objectives import make_objectives
from tests.train.toys import untrained


@pytest.mark.parametrize("method", ["believer", "sequential-vae"])
def test_a_frame_spent_on_a_reset_teaches_the_memory_nothing(method):
    def memory_after(junk):
        shared, _ = untrained(method=method)
        played = shared.sources.played.frames.map(lambda tensor: tensor.unflatten(0, (-1, 8))[:40])
        played.counted[3::4] = False  # Each episode's last frame.
        played.observation[0][3::4], played.state[0][3::4], played.reward[3::4] = junk, junk, junk
        make_objectives(shared)[-1].update(Replay(played, 0), rate=0.01)
        return shared.networks.agent.history.state_dict()

    torch.testing.assert_close(memory_after(0), memory_after(2), rtol=0, atol=0, equal_nan=True)
