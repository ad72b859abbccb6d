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


@pytest.mark.parametrize(("detail", "repaired"), [(2, True), (0, False)])
def test_where_the_code_has_no_detail_a_good_estimate_needs_no_repair(detail, repaired):
    shared, _ = untrained(**{"representation.detail_size": detail})
    objective = next(each for each in make_objectives(shared) if each.phase == "belief")
    objective.explained = lambda: 0.0
    assert objective.repair()
    for _ in range(30):
        objective.update(shared.sources.played, rate=0.02)
    assert bool(objective.repair()) == repaired
