"""The baselines and ablations: what they learn, and what their actors and critics can see."""

import gymnasium
import pytest
import torch

from believer.errors import BelieverError
from believer.evaluate import evaluate
from believer.train import export
from believer.train.agent.memory.history import FrameStack
from believer.train.config.schema import BeliefConfig
from believer.train.methods import METHODS
from believer.train.play.player import Player
from tests.train.toys import MAZE, Recall, quickly, untrained


@pytest.mark.parametrize("method", METHODS)
def test_every_method_with_memory_learns_a_short_maze(method, tmp_path):
    model = export(quickly("t-maze", tmp_path / "run", method=method, **MAZE), tmp_path / "m.onnx")
    score = evaluate(model, episodes=2000).mean_return
    assert score == pytest.approx(0 if method == "memoryless" else 1, abs=0.1)


def test_a_frame_stack_forgets_what_has_left_it():
    history = FrameStack(lambda arrays: arrays[0], 1, 1, BeliefConfig(stack=3))
    cues, first = torch.zeros(5, 2, 1), torch.zeros(5, 2, dtype=torch.bool)
    cues[0, 1], first[0] = 1, True
    memory = torch.randn(2, history.memory_size)
    context, _ = history([cues.flatten(0, 1)], torch.zeros(10, 1), first, memory)
    remembers = [not torch.allclose(*lanes) for lanes in context.unflatten(0, (5, 2))]
    assert remembers == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("method", "actor", "critic"),
    [
        ("believer", "observation history", "observation history state"),
        ("recurrent", "observation history", "observation history"),
        ("asymmetric", "observation history", "state"),
        ("unbiased-asymmetric", "observation history", "observation history state"),
        ("sequential-vae", "observation history", "observation history"),
        ("frame-stack", "observation history", "observation history"),
        ("memoryless", "observation", "observation"),
    ],
)
def test_what_the_actor_and_the_critic_can_see(method, actor, critic):
    shared, first_player = untrained(method=method)
    model, lanes, generator = shared.networks, first_player.lanes, shared.generator
    lanes.first[:] = False
    model.critic.std.fill_(1)

    def outputs(changed):
        lanes.observation = [torch.full((8,), 3 + (changed == "observation"))]
        lanes.state = [torch.full((8, 2), 1 + (changed == "state"))]
        player = Player(lanes, model, generator)
        player.memory += changed == "history"
        percept = player.perceive_lanes()
        inputs = model.agent.policy(percept.encoded, percept.belief, percept.clock, percept.beside)
        return model.agent.policy.actor(inputs), model.critic.value(inputs, percept.privileged)

    for at, expected in enumerate((actor, critic)):
        sources = ("observation", "history", "state")
        seen = [s for s in sources if not torch.equal(outputs(s)[at], outputs(None)[at])]
        assert seen == expected.split()


@pytest.mark.parametrize("method", METHODS)
def test_a_method_that_needs_no_state_runs_without_one(method, tmp_path):
    def stateless():
        return gymnasium.make("FrozenLake-v1")

    if METHODS[method].needs_state:
        with pytest.raises(BelieverError, match="state"):
            quickly(stateless, tmp_path, method=method)
    else:
        assert quickly(stateless, tmp_path, method=method, frames=1000).finished


@pytest.mark.slow
@pytest.mark.parametrize(
    "ablation", [{"learn": False}, {"sees_observation": False}, {"kl": 0}], ids=str
)
def test_the_papers_ablations_learn_an_easy_task(ablation, tmp_path):
    run = quickly(Recall, tmp_path, representation=ablation)
    assert run.load("best").header.scores.training.mean_return > 0.9
    phases = {row["phase"] for row in run.metrics()}
    assert ("representation" in phases) == ablation.get("learn", True)
