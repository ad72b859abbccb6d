"""A simulator in tensors, from training to a session."""

import pytest
import torch

from believer.deploy import load
from believer.evaluate import evaluate
from believer.train import export
from tests.envs.batches import Isaac
from tests.train.toys import quickly

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_it_learns_from_the_critics_group_and_acts_on_the_policys(tmp_path, device):
    run = quickly(Isaac, tmp_path / "run", env_args={"device": device}, device=device)
    assert run.metrics()[-1]["info/log/height"] == 2
    with load(export(run, tmp_path / "model.onnx")) as agent, agent.vector_session(4) as session:
        scored = evaluate(agent, Isaac, env_args={"device": device}, episodes=200)
        assert scored.mean_return > 0.9  # Without a memory, 0.5.
        assert session.act(Isaac(4, device).reset()[0]).shape == (4, 1)
