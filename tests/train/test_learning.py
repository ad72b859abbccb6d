"""The pipeline really learns, and for the right reasons."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from believer.deploy import load
from believer.envs import open_simulator
from believer.envs.episodes import play
from believer.evaluate import evaluate
from believer.train import export, train
from tests.train.toys import Endless, Recall, quickly


def torch_return(run, task=Recall, shuffle=False):
    agent = run.load("best").build(run.config).agent
    memory, action = torch.zeros(64, agent.memory_size), torch.zeros(64, dtype=torch.long)
    torch.manual_seed(0)

    @torch.no_grad()
    def policy(frame, first):
        nonlocal memory, action
        seen, noise = [torch.from_numpy(frame.observation[0])], torch.randn(64, agent.noise_size)
        context, memory = agent.remember(seen, action, torch.from_numpy(first), memory)
        context = context.roll(1, 0) if shuffle else context
        belief, beside = agent.believe(context, noise), agent.beside(context)
        action = agent.act(seen, belief, beside, agent.clock(memory), noise, None)
        return action.numpy()

    return play(open_simulator(task, 64, workers=0), policy, 640, seed=1).returns.mean()


def test_believer_learns_a_memory_task(exported):
    assert evaluate(exported, Recall, episodes=500).mean_return > 0.97


def test_a_memoryless_control_cannot(tmp_path):
    model = export(quickly(Recall, tmp_path / "run", method="memoryless"), tmp_path / "model.onnx")
    assert evaluate(model, Recall, episodes=1000).mean_return == pytest.approx(1 / 3, abs=0.06)


def test_shuffling_beliefs_between_lanes_destroys_the_return(run):
    assert torch_return(run) > 0.97
    assert torch_return(run, shuffle=True) == pytest.approx(1 / 3, abs=0.08)


class RecallByKey(Recall):
    observation_space = spaces.Dict(cue=spaces.Discrete(5), critic=spaces.Box(0, 4, (2,), int))

    def reset(self, **options):
        cue, info = super().reset(**options)
        return {"cue": cue, "critic": info["state"]}, {}

    def step(self, action):
        cue, *outcome, info = super().step(action)
        return {"cue": cue, "critic": info["state"]}, *outcome, {}


def test_changing_the_privileged_state_cannot_change_a_deployed_action(tmp_path):
    run = quickly(RecallByKey, tmp_path / "run", state="obs:critic")
    agent = load(export(run, tmp_path / "model.onnx"))
    assert [field.name for field in agent.spec.observation] == ["observation.cue"]

    def actions(env):
        with agent.session(seed=0) as session:
            for seed in range(20):
                session.reset()
                observation, _ = env.reset(seed=seed)
                for _ in range(4):
                    action = session.act(observation)
                    observation, reward, *_ = env.step(action)
                    yield action, reward

    truthful = list(actions(RecallByKey()))
    assert sum(reward for _, reward in truthful) >= 19
    assert list(actions(RecallByKey(lie=1))) == truthful


def test_the_same_seed_gives_the_same_model(run, tmp_path):
    def weights(other):
        tensors = other.load("best").tensors
        return torch.cat([tensors[name].flatten().nan_to_num() for name in sorted(tensors)])

    assert torch.equal(weights(quickly(Recall, tmp_path / "same")), weights(run))
    assert not torch.equal(weights(quickly(Recall, tmp_path / "other", seed=1)), weights(run))


class Rescaled(Recall):
    """Tiny readings around a large offset, and huge rewards."""

    observation_space = spaces.Box(-np.inf, np.inf, (5,), np.float32)

    def reset(self, **options):
        cue, info = super().reset(**options)
        return self.reading(cue), info

    def step(self, action):
        cue, reward, *rest = super().step(action)
        return self.reading(cue), 1e6 * reward, *rest

    def reading(self, cue):
        return (0.01 + 1e-5 * np.eye(5)[cue]).astype(np.float32)


def test_the_scale_of_inputs_and_rewards_does_not_matter(tmp_path):
    assert torch_return(quickly(Rescaled, tmp_path), Rescaled) > 0.97e6


@pytest.mark.slow
def test_a_collapsed_code_is_repaired(tmp_path):
    crushed = {"representation": {"kl": 50.0}}
    repaired = quickly(Recall, tmp_path / "repaired", frames=24_000, **crushed)
    assert repaired.load("last").header.repairs.representation > 0
    assert torch_return(repaired) > 0.9
    left = quickly(Recall, tmp_path / "left", repair=False, **crushed)
    with torch.no_grad():
        state = [left.load_episodes("episodes").experience.state[0].flatten(0, 1)]
        assert left.load("last").build(left.config).representation.code(state).var(0).sum() < 0.03


class CueOnly(Recall):
    def info(self):
        return {"state": np.array([self.cue])}


def test_a_belief_that_ignores_history_is_trained_for_longer(run, tmp_path):
    stunted = quickly(CueOnly, tmp_path, belief={"updates": 8}, frames=40_000)
    assert stunted.load("last").header.repairs.belief > 0
    assert run.load("last").header.repairs.belief == 0
    assert torch_return(stunted) > 0.9


class OneStep(Recall):
    def step(self, action):
        return 3, float(action == self.cue), True, False, self.info()


def test_episodes_of_one_step(tmp_path):
    assert torch_return(quickly(OneStep, tmp_path), OneStep) > 0.97


def test_an_environment_that_never_ends_is_learned_without_the_oracle(tmp_path):
    run = quickly(Endless, tmp_path, belief={"replay": 2048})
    assert torch_return(run, lambda: gymnasium.wrappers.TimeLimit(Endless(), 100)) > 48


@pytest.mark.parametrize("task", ["sphinx", "escape-room"])
def test_the_paper_preset_runs_and_exports(task, tmp_path):
    short = {"collect": {"frames": 10**5}, "policy": {"epochs": 1}}
    run = train(task, tmp_path / "run", preset="paper", frames=600, quiet=True, threads=1, **short)
    assert {row["phase"] for row in run.metrics()} == {
        "collect",
        "representation",
        "belief",
        "policy",
    }
    if task == "sphinx":
        assert load(export(run, tmp_path / "model.onnx")).spec.noise_size == 3 + 30 * (32 + 16)
